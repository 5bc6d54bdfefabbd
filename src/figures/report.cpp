#include "headscope/report.h"

#include <web_files.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "headscope/analysis.h"
#include "store/file.h"
#include "store/json.h"
#include "store/safetensors.h"

namespace headscope {
namespace {

/// Guards against a hostile file whose few records span an enormous grid of blocks, heads and
/// steps.
constexpr int64_t kMaxCellsPerView = 50'000'000;

std::string base64(std::span<const std::byte> bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  for (size_t begin = 0; begin < bytes.size(); begin += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - begin);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) {
      group |= std::to_integer<uint32_t>(bytes[begin + i]) << (16 - 8 * i);
    }
    for (size_t i = 0; i < 4; ++i) {
      text += i <= count ? kDigits[(group >> (18 - 6 * i)) & 63] : '=';
    }
  }
  return text;
}

/// The numbers found along one axis of a heatmap.
class Axis {
 public:
  template <typename Field>
  Axis(const std::vector<MetricRow>& rows, Field field) {
    std::set<int> found;
    for (const MetricRow& row : rows) {
      found.insert(field(row));
    }
    numbers_.assign(found.begin(), found.end());
  }

  [[nodiscard]] const std::vector<int>& numbers() const { return numbers_; }
  [[nodiscard]] int64_t size() const { return std::ssize(numbers_); }

  [[nodiscard]] int64_t place(int number) const {
    return std::lower_bound(numbers_.begin(), numbers_.end(), number) - numbers_.begin();
  }

 private:
  std::vector<int> numbers_;
};

/// One stage, stream, pass and evaluation. Each metric is fp32 [steps][blocks][heads], where the
/// first step, numbered -1, is the mean of the others.
Json make_view(const Run& run, const Site& site) {
  MetricsQuery query{.streams = std::string(name_of(site.stream)),
                     .passes = std::string(name_of(site.pass)),
                     .stage = site.stage,
                     .evaluation = site.evaluation};
  std::vector<MetricRow> rows = metric_rows(run, query);
  query.mean_steps = true;
  const std::vector<MetricRow> means = metric_rows(run, query);
  rows.insert(rows.end(), means.begin(), means.end());

  const Axis steps(rows, [](const MetricRow& row) { return row.site.step; });
  const Axis blocks(rows, [](const MetricRow& row) { return row.site.block; });
  const Axis heads(rows, [](const MetricRow& row) { return row.head; });
  if (blocks.size() * heads.size() > kMaxCellsPerView / steps.size()) {
    fail("the run spans too many steps, blocks and heads to draw; capture fewer of them");
  }
  std::vector<double> sigmas(steps.size());
  std::vector<int64_t> places;
  for (const MetricRow& row : rows) {
    const int64_t step = steps.place(row.site.step);
    sigmas[step] = row.sigma;
    places.push_back((step * blocks.size() + blocks.place(row.site.block)) * heads.size() +
                     heads.place(row.head));
  }
  const auto encode = [&](auto MetricRow::*numbers, int metric) {
    std::vector<float> cells(steps.size() * blocks.size() * heads.size(), kNaN);
    for (size_t i = 0; i < rows.size(); ++i) {
      cells[places[i]] = (rows[i].*numbers).at(metric);
    }
    return base64(std::as_bytes(std::span(cells)));
  };

  Json metrics = Json::array();
  for (int metric = 0; metric < kMetricCount; ++metric) {
    const auto has_value = [&](const MetricRow& row) { return !std::isnan(row.values.at(metric)); };
    if (std::none_of(rows.begin(), rows.end(), has_value)) continue;
    metrics.push_back({{"name", kMetrics.at(metric).name},
                       {"meaning", kMetrics.at(metric).meaning},
                       {"values", encode(&MetricRow::values, metric)}});
    if (run.sample) metrics.back()["errors"] = encode(&MetricRow::errors, metric);
  }
  return {{"stage", site.stage},           {"stream", query.streams},  {"pass", query.passes},
          {"evaluation", site.evaluation}, {"steps", steps.numbers()}, {"sigmas", sigmas},
          {"blocks", blocks.numbers()},    {"heads", heads.numbers()}, {"metrics", metrics}};
}

Json make_data(const Run& run, std::string_view title) {
  std::set<Site> sites;
  for (const auto& [key, record] : run.records) {
    Site site = record.site;
    site.step = 0;
    site.block = 0;
    sites.insert(site);
  }
  Json views = Json::array();
  for (const Site& site : sites) {
    views.push_back(make_view(run, site));
  }
  Json facts = Json::array();
  for (const auto& [label, text] : run_facts(run)) {
    facts.push_back(Json::array({label, text}));
  }
  return {{"title", title.empty() ? "Attention profile" : title},
          {"facts", facts},
          {"warnings", run.warnings},
          {"sample", run.sample ? Json(*run.sample) : Json()},
          {"views", views}};
}

}  // namespace

void write_report(const Run& run, const std::filesystem::path& path, std::string_view title) {
  if (run.records.empty()) fail("the run holds no records, so there is nothing to report");
  if (existing_metadata(path)) {
    fail("{} is a run or tensor file; give the report a name ending in .html", in_quotes(path));
  }
  std::string data = dump_json(make_data(run, title));
  replace_all(data, "<", "\\u003c");  // No text from the run can then close its script element.

  std::string page = embedded::kReportHtml;
  replace_all(page, "/*STYLE*/", embedded::kReportCss);
  replace_all(page, "/*SCRIPT*/", embedded::kReportJs);
  replace_all(page, "/*DATA*/", data);
  AtomicFile file(path);
  file.write(page);
  file.commit();
}

}  // namespace headscope
