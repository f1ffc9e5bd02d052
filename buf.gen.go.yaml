# Run by scripts/generate.mjs, which installs these plugins.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: turnstore.invalid/go
inputs:
  - directory: .
    paths:
      - proto/turnstore/v1
plugins:
  - local: protoc-gen-go
    out: gen/go
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: gen/go
    opt: paths=source_relative
