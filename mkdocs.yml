# The manual as a site: `make docs`. Any broken link or anchor fails the build.
site_name: Headscope
site_dir: build/site
use_directory_urls: false  # So that it opens from the disk, without a server.
strict: true
hooks: [scripts/mkdocs_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host.
extra_css: [site.css]

markdown_extensions:
  - toc: {toc_depth: 3}

nav:
  - Start:
      - Overview: index.md
      - install.md
      - Python tutorial: tutorial-python.md
      - ComfyUI tutorial: tutorial-comfyui.md
      - examples.md
  - Record:
      - capture.md
      - hosts.md
      - models.md
      - compatibility.md
      - runs.md
  - Look:
      - analysis.md
      - roles.md
      - tracks.md
      - masks.md
      - pictures.md
      - report.md
  - Change:
      - steering.md
      - routing.md
      - sweeps.md
      - attribution.md
      - guidance.md
      - sparse.md
  - ComfyUI:
      - comfyui.md
      - toolkit.md
  - Compute:
      - tensors.md
      - backends.md
      - decoder.md
  - Extend:
      - hooks.md
      - columns.md
      - families.md
  - Look up:
      - reference/python.md
      - reference/command.md
      - reference/nodes.md
      - metrics.md
      - glossary.md
      - troubleshooting.md
      - safety.md
      - run-format.md
  - The project:
      - status.md
      - performance.md
      - architecture.md
      - development.md
