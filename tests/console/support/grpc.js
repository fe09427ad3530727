// Calls a broker's gRPC services by the repository's own definitions.

import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

/**
 * @param {string} proto Its path from the repository's root.
 * @param {string} packageName
 * @returns {(address: string, method: string, request: object, headers: Record<string, string>) => Promise<any[]>}
 */
export function grpcCaller(proto, packageName) {
  const definitions = loadSync(fileURLToPath(new URL(`../../../${proto}`, import.meta.url)), {
    keepCase: true,
    enums: String,
  });
  const ours = Object.entries(definitions).filter(
    ([name, definition]) => name.startsWith(packageName) && !("format" in definition),
  );
  /** @type {grpc.ServiceDefinition} */
  const methods = Object.assign({}, ...ours.map(([, service]) => service));
  return async (address, method, request, headers) => {
    const definition = methods[method];
    if (!definition) throw new Error(`${proto} has no ${method}`);
    const client = new grpc.Client(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
    const { path, requestSerialize, responseDeserialize } = definition;
    const metadata = grpc.Metadata.fromHttp2Headers(headers);
    try {
      // On the wire, a single answer is a stream of one.
      return await client
        .makeServerStreamRequest(path, requestSerialize, responseDeserialize, request, metadata, {
          deadline: Date.now() + 20_000,
        })
        .toArray();
    } finally {
      client.close();
    }
  };
}
