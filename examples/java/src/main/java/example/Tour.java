package example;

import com.turnstore.v1.AppendRequest;
import com.turnstore.v1.ConversationServiceGrpc;
import com.turnstore.v1.ConversationServiceGrpc.ConversationServiceBlockingStub;
import com.turnstore.v1.ErrorDetail;
import com.turnstore.v1.Event;
import com.turnstore.v1.GetChainRequest;
import com.turnstore.v1.GetChainResponse;
import com.turnstore.v1.Message;
import com.turnstore.v1.Part;
import com.turnstore.v1.Role;
import com.turnstore.v1.SubscribeRequest;
import com.turnstore.v1.SubscribeResponse;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import java.util.Iterator;
import java.util.UUID;
import java.util.concurrent.TimeUnit;

/** Appends a question, reads it back, and sees the answer arrive on a subscription. */
public final class Tour {
  public static void main(String[] args) throws Exception {
    ManagedChannel channel = Connection.open();
    try {
      tour(ConversationServiceGrpc.newBlockingStub(channel).withDeadlineAfter(60, TimeUnit.SECONDS));
    } finally {
      channel.shutdownNow().awaitTermination(5, TimeUnit.SECONDS);
    }
  }

  private static void tour(ConversationServiceBlockingStub store) throws Exception {
    String id = "tour-" + UUID.randomUUID();

    // Append creates the conversation.
    store.append(say(id, Role.ROLE_USER, "Weather in Oslo?").build());
    GetChainResponse chain =
        store.getChain(GetChainRequest.newBuilder().setConversationId(id).build());
    System.out.println("asked: " + chain.getMessages(0).getParts(0).getText());

    // A subscription from the read's cursor misses nothing that was written since.
    Iterator<SubscribeResponse> frames =
        store.subscribe(
            SubscribeRequest.newBuilder().setConversationId(id).setCursor(chain.getCursor()).build());
    store.append(say(id, Role.ROLE_ASSISTANT, "Snow.").build());
    SubscribeResponse frame = frames.next();
    while (!frame.hasEvent()) {
      frame = frames.next();
    }
    Event event = frame.getEvent();
    System.out.println(
        "version " + event.getVersion() + ": " + event.getMessages(0).getParts(0).getText());

    // Errors carry a stable reason.
    try {
      store.append(say(id, Role.ROLE_USER, "And Bergen?").setExpectedVersion(1).build());
    } catch (StatusRuntimeException error) {
      ErrorDetail detail = Connection.detail(error);
      System.out.println(detail.getReason() + ": it is at version " + detail.getVersion());
    }
  }

  private static AppendRequest.Builder say(String conversationId, Role role, String text) {
    return AppendRequest.newBuilder()
        .setConversationId(conversationId)
        .setRequestId(UUID.randomUUID().toString())
        .addMessages(Message.newBuilder().setRole(role).addParts(Part.newBuilder().setText(text)));
  }
}
