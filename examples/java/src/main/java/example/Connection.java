package example;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.turnstore.v1.ErrorDetail;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import java.net.URI;
import java.util.List;
import java.util.Map;

/** What a Java service needs around the generated stubs. */
final class Connection {
  /** Retrying a write is safe as long as it has a request id. */
  private static final Map<String, ?> RETRIES =
      Map.of(
          "name", List.of(Map.of("service", "turnstore.v1.ConversationService")),
          "retryPolicy",
              Map.of(
                  "maxAttempts", 5.0,
                  "initialBackoff", "0.5s",
                  "maxBackoff", "4s",
                  "backoffMultiplier", 2.0,
                  "retryableStatusCodes", List.of("UNAVAILABLE")));

  private Connection() {}

  /** Connects to $TURNSTORE_URL, by default the local gRPC port, with $TURNSTORE_TOKEN if set. */
  static ManagedChannel open() {
    URI url = URI.create(System.getenv().getOrDefault("TURNSTORE_URL", "http://127.0.0.1:7421"));
    boolean tls = "https".equals(url.getScheme());
    if (url.getHost() == null || !(tls || "http".equals(url.getScheme()))) {
      throw new IllegalArgumentException("TURNSTORE_URL must be like http://127.0.0.1:7421");
    }
    int port = url.getPort() != -1 ? url.getPort() : tls ? 443 : 80;
    ChannelCredentials transport =
        tls ? TlsChannelCredentials.create() : InsecureChannelCredentials.create();

    Metadata headers = new Metadata();
    String token = System.getenv().getOrDefault("TURNSTORE_TOKEN", "");
    if (!token.isEmpty()) {
      headers.put(
          Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + token);
    }
    return Grpc.newChannelBuilderForAddress(url.getHost(), port, transport)
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        .defaultServiceConfig(Map.of("methodConfig", List.of(RETRIES)))
        // The default is 4 MiB, and one message may be 32.
        .maxInboundMessageSize(Integer.MAX_VALUE)
        .build();
  }

  /** The typed detail of a failed call. It is empty if no Turnstore server answered. */
  static ErrorDetail detail(StatusRuntimeException error) throws InvalidProtocolBufferException {
    for (Any detail : StatusProto.fromThrowable(error).getDetailsList()) {
      if (detail.is(ErrorDetail.class)) {
        return detail.unpack(ErrorDetail.class);
      }
    }
    return ErrorDetail.getDefaultInstance();
  }
}
