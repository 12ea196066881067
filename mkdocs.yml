# `python3 scripts/run.py docs` builds the site into build/site.
site_name: shardloader
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from disk

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # or each page would fetch fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [scripts/site_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            heading_level: 3
            members: false
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Start:
      - quickstart.md
      - hf.md
      - glossary.md
  - Guides:
      - guides/images.md
      - guides/pretraining.md
      - guides/finetuning.md
      - guides/trainers.md
      - guides/distributed.md
      - guides/preemption.md
      - guides/speed.md
      - guides/migrating.md
  - Getting data in:
      - reading.md
      - remote.md
      - layouts.md
      - formats.md
      - values.md
      - tfrecord.md
      - links.md
  - Making batches:
      - stages.md
      - buffers.md
      - decoding.md
      - images.md
      - audio-and-video.md
      - mixing.md
      - packing.md
  - Running a job:
      - scaling.md
      - resuming.md
      - guarantees.md
      - upgrading.md
  - Other tools:
      - datasets.md
      - writing.md
      - commands.md
      - configs.md
  - Reference:
      - API reference:
          - Overview: reference/index.md
          - reference/functions.md
          - reference/stream.md
          - reference/decoders.md
          - reference/training.md
          - reference/dataset.md
          - reference/errors.md
          - reference/hf.md
      - benchmark.md
      - architecture.md
