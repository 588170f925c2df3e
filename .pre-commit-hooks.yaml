- id: reportgen-check
  name: training reports are up to date
  description: Fails if a report differs from what its run and the config would give. Name the runs in args or the config.
  entry: reportgen build --check
  language: python
  pass_filenames: false
  always_run: true
