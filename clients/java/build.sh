#!/bin/sh
# Builds the example from protos/ with Debian's packages, as FOLDER/example.jar: sh clients/java/build.sh FOLDER
set -eu
here=$(dirname "$0")
out=$1
mkdir -p "$out/generated" "$out/classes"

libraries=
for name in grpc-api grpc-context grpc-core grpc-netty grpc-protobuf grpc-protobuf-lite grpc-stub \
  protobuf proto-google-common-protos guava perfmark-api geronimo-annotation-1.3-spec netty-buffer netty-codec \
  netty-codec-http netty-codec-http2 netty-common netty-handler netty-handler-proxy netty-resolver netty-transport \
  netty-transport-native-unix-common netty-tcnative; do
  libraries="$libraries /usr/share/java/$name.jar"
done

protoc -I "$here/../../protos" -I "$here" --java_out="$out/generated" --grpc-java_out="$out/generated" \
  --plugin=protoc-gen-grpc-java=/usr/bin/grpc_java_plugin "$here"/../../protos/alterscope/v1/*.proto "$here/error_info.proto"
javac -nowarn -cp "$(echo "$libraries" | tr ' ' :)" -sourcepath "$out/generated" -d "$out/classes" "$here/Example.java"
# Debian's Netty has TLS for HTTP/2 only through OpenSSL, and looks for the binding under another name.
install -D /usr/lib/*/jni/libnetty-tcnative.so "$out/classes/META-INF/native/libnetty_tcnative.so"
{ printf 'Class-Path:'; for jar in $libraries; do printf ' %s\n ' "$jar"; done; echo; } > "$out/manifest"
jar --create --file "$out/example.jar" --manifest "$out/manifest" --main-class Example -C "$out/classes" .
