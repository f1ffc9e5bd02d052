# Java classes for the public schema, in com.turnstore.v1, one to a file. Managed mode sets these options while
# generating, so the protos stay as they are. It needs protoc and protoc-gen-grpc-java on the PATH, which
# examples/java/pom.xml fetches.
version: v2
managed:
  enabled: true
  override:
    - file_option: java_package_prefix
      value: com
    - file_option: java_multiple_files
      value: true
clean: true
inputs:
  - directory: .
    paths:
      - proto/turnstore/v1
plugins:
  - protoc_builtin: java
    out: turnstore-java
  - local: protoc-gen-grpc-java
    out: turnstore-java
