- id: netc-check
  name: netc check
  description: Check the shapes of every net in .net files.
  entry: netc check
  language: python
  files: '(?i)\.net$'
  # netc spreads many files over the cores itself.
  require_serial: true

- id: netc-fmt
  name: netc fmt
  description: Format .net files.
  entry: netc fmt
  language: python
  files: '(?i)\.net$'
  require_serial: true
