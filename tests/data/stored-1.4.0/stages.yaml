runs:
  - {path: model, name: first}
  - {path: recorded, after: first}
output: chain
formats: [json]
