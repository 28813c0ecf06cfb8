import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.UndeclaredThrowableException;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.thirdparty.protobuf.Message;
import org.apache.hadoop.thirdparty.protobuf.TextFormat;
import org.apache.hadoop.yarn.util.Records;

/** Calls any method of Hadoop's protocols, with a request that is written in protobuf's text format. */
final class Protocols {
  private Protocols() {}

  static Object call(Class<?> protocol, Object proxy, String name, String request) throws Exception {
    Method method =
        Arrays.stream(protocol.getMethods())
            .filter(each -> each.getName().equals(name))
            .findFirst()
            .orElseThrow(() -> new ScenarioError(protocol.getSimpleName() + " has no " + name));
    Object[] arguments = Arrays.stream(method.getParameterTypes()).map(type -> argument(type, request)).toArray();
    try {
      return method.invoke(proxy, arguments);
    } catch (InvocationTargetException thrown) {
      throw (Exception) thrown.getCause();
    }
  }

  private static Object argument(Class<?> type, String text) {
    if (type == String.class) {
      // Java takes the one field of this request by itself.
      return text.replaceFirst("^\\w+: \"(.*)\"$", "$1");
    }
    if (type == StateChangeRequestInfo.class) {
      return new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER_FORCED);
    }
    return record(type, text);
  }

  /** A later value of a field replaces an earlier one, so a text may begin with defaults. */
  static <T> T record(Class<T> type, String text) {
    String fields = text.startsWith("{") ? text.substring(1, text.lastIndexOf('}')) : text;
    try {
      Class<?> implementation = Records.newRecord(type).getClass();
      Class<?> message = implementation.getMethod("getProto").getReturnType();
      Message.Builder builder = (Message.Builder) message.getMethod("newBuilder").invoke(null);
      TextFormat.merge(fields, builder);
      return type.cast(implementation.getConstructor(message).newInstance(builder.build()));
    } catch (ReflectiveOperationException | TextFormat.ParseException cause) {
      throw new ScenarioError("not a " + type.getSimpleName() + ": " + text + ": " + cause);
    }
  }

  /** Undoes {@link #record}. */
  static String text(Object record) {
    try {
      Message message = (Message) record.getClass().getMethod("getProto").invoke(record);
      return "{ " + TextFormat.shortDebugString(message) + " }";
    } catch (ReflectiveOperationException cause) {
      throw new ScenarioError(record + " is not one of Hadoop's records");
    }
  }

  static <T> T as(UserGroupInformation user, PrivilegedExceptionAction<T> action) throws Exception {
    try {
      return user.doAs(action);
    } catch (UndeclaredThrowableException wrapped) {
      throw (Exception) wrapped.getCause();
    }
  }
}
