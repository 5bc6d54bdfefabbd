#pragma once

#include "capture/bulk_store.h"

/// What a record holds of its heads' outputs, if the host gave them. `batch` counts in the request.
namespace headscope {

void store_output_norms(const Request& request, int64_t batch, Record& record);
void store_outputs(const Request& request, int64_t batch, BulkStore& store, Record& record);

}  // namespace headscope
