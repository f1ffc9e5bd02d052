version: v2
plugins:
  - local: protoc-gen-es
    out: gen/ts
    opt:
      - target=ts
      - import_extension=js
