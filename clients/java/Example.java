import com.google.protobuf.Any;
import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.concurrent.TimeUnit;
import org.alterscope.v1.ClassifyRequest;
import org.alterscope.v1.ExplainRequest;
import org.alterscope.v1.ExplainResponse;
import org.alterscope.v1.OrchestratorServiceGrpc;
import org.alterscope.v1.OrchestratorServiceGrpc.OrchestratorServiceBlockingStub;
import org.alterscope.v1.Subject;

/** Classifies an image and explains the decision, over TLS. README.md shows how to run it. */
public final class Example {
  /** The server's own limit. gRPC's default of 4 MiB is too small for a photograph's overlay. */
  private static final int MAX_MESSAGE_BYTES = 257 << 20;

  private static final int DEADLINE_MINUTES = 10;

  public static void main(String[] arguments) throws IOException {
    if (arguments.length != 4) {
      System.err.println("usage: java -jar example.jar HOST:PORT MODEL IMAGE OVERLAY.png");
      System.exit(2);
    }
    Subject subject =
        Subject.newBuilder()
            .setModel(arguments[1])
            .setImage(ByteString.copyFrom(Files.readAllBytes(Path.of(arguments[2]))))
            .build();
    ManagedChannel channel = connect(arguments[0]);
    try {
      analyse(authenticated(channel), subject, Path.of(arguments[3]));
    } catch (StatusRuntimeException error) {
      System.err.println(reason(error) + ": " + error.getStatus().getDescription());
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }

  private static void analyse(OrchestratorServiceBlockingStub stub, Subject subject, Path overlay)
      throws IOException {
    ClassifyRequest classify = ClassifyRequest.newBuilder().setSubject(subject).setBrief(true).build();
    System.out.println(stub.classify(classify).getReport().getSummary());

    // A long call streams its progress, and then one result.
    Iterator<ExplainResponse> responses = stub.explain(ExplainRequest.newBuilder().setSubject(subject).build());
    while (responses.hasNext()) {
      ExplainResponse response = responses.next();
      if (response.hasProgress()) {
        long percent = Math.round(100 * response.getProgress().getFraction());
        System.out.println(response.getProgress().getStage() + ": " + percent + "%");
      } else {
        Files.write(overlay, response.getResult().getOverlay().toByteArray());
        System.out.println(response.getResult().getReport().getSummary());
      }
    }
  }

  private static ManagedChannel connect(String address) throws IOException {
    TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
    String authority = System.getenv("ALTERSCOPE_TLS_AUTHORITY");
    if (authority != null) {
      tls.trustManager(new File(authority));
    }
    String certificate = System.getenv("ALTERSCOPE_TLS_CERTIFICATE");
    if (certificate != null) {
      tls.keyManager(new File(certificate), new File(System.getenv("ALTERSCOPE_TLS_KEY")));
    }
    return Grpc.newChannelBuilder(address, tls.build()).maxInboundMessageSize(MAX_MESSAGE_BYTES).build();
  }

  private static OrchestratorServiceBlockingStub authenticated(ManagedChannel channel) throws IOException {
    Metadata headers = new Metadata();
    String tokenFile = System.getenv("ALTERSCOPE_TOKEN_FILE");
    if (tokenFile != null) {
      String token = Files.readString(Path.of(tokenFile)).strip();
      headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + token);
    }
    return OrchestratorServiceGrpc.newBlockingStub(channel)
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers))
        .withDeadlineAfter(DEADLINE_MINUTES, TimeUnit.MINUTES);
  }

  /** Alterscope's stable reason, such as OUT_OF_DOMAIN. A failure of the transport has only gRPC's code. */
  private static String reason(StatusRuntimeException error) throws InvalidProtocolBufferException {
    for (Any detail : StatusProto.fromThrowable(error).getDetailsList()) {
      if (detail.is(ErrorInfo.class)) {
        return detail.unpack(ErrorInfo.class).getReason();
      }
    }
    return error.getStatus().getCode().name();
  }
}
