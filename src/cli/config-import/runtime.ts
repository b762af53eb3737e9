import { faultIn, integerOf, isTrue, listOf, type Translation } from './translation.js';

/** EventMesh's own defaults. */
const PORTS = { admin: 10_106, tcp: 10_000, grpc: 10_205 };
const PROTOCOLS = ['HTTP', 'TCP', 'GRPC'];
export const KEY_OF_1X =
  /^eventmesh\.(?:sysid$|server\.(?:idc$|env$|cluster$|name$|provide\.|http\.|tcp\.|grpc\.))/;

export function translateRuntime(from: Translation): void {
  const port = from.take('eventmesh.http.port', 'eventMesh.server.http.port');
  from.copy('runtime.port', port, integerOf);
  const admin = from.take('eventmesh.admin.port', 'eventMesh.server.admin.http.port');
  from.set('runtime.adminPort', admin ? integerOf(admin) : PORTS.admin, admin);
  const ws = from.take('eventmesh.ws.port');
  if (ws && integerOf(ws) >= 0) from.copy('runtime.wsPort', ws, integerOf);
  translateOlderProtocols(from);

  from.copy('runtime.nodeId', from.take('eventmesh.instance.id'), ({ value }) =>
    value.replace(/[^\w.-]/g, '-'),
  );
  const scheme = from.peek('eventmesh.tls.keystore') ? 'https' : 'http';
  from.copy('runtime.instanceUrl', from.take('eventmesh.http.advertisedAddr'), ({ value }) =>
    value.includes('://') ? value : `${scheme}://${value}`,
  );
  from.copy('security.gate.adminToken', from.take('eventmesh.admin.token'));
}

function translateOlderProtocols(from: Translation): void {
  const protocols = protocolsOf1x(from);
  for (const name of ['tcp', 'grpc'] as const) {
    const key = `eventMesh.server.${name}.port`;
    if (protocols.includes(name.toUpperCase())) {
      const port = from.take(key);
      from.set(`runtime.${name}Port`, port ? integerOf(port) : PORTS[name], port);
    } else {
      from.leave(from.peek(key), 'Its protocol is not turned on.');
    }
  }
  if (protocols.includes('TCP')) {
    const idle = from.take('eventMesh.server.tcp.allIdleSeconds');
    if (idle && integerOf(idle) > 0)
      from.set('runtime.legacyTimeouts.idleMs', 1000 * integerOf(idle), idle);
    else from.leave(idle, 'A silent connection is always closed in the end.');
  }
  const grpc = from.take('eventmesh.grpc.port');
  if (grpc && integerOf(grpc) > 0) from.copy('runtime.grpcPort', grpc, integerOf);
  if (protocols.includes('HTTP')) from.set('runtime.legacyHttp', true);
}

/** Early releases have a switch for TCP. Later ones have a list, and without it serve only HTTP. */
function protocolsOf1x(from: Translation): string[] {
  const list = from.take('eventMesh.server.provide.protocols');
  if (list) {
    const names = listOf(list).map((name) => name.toUpperCase());
    if (names.every((name) => PROTOCOLS.includes(name))) return names;
    throw faultIn(list, `expected some of ${PROTOCOLS.join(',')}, not '${list.value}'`);
  }
  const tcp = from.take('eventMesh.server.tcp.enabled');
  return [
    ...(from.has(KEY_OF_1X) ? ['HTTP'] : []),
    ...(isTrue(tcp) ? ['TCP'] : []),
    ...(tcp && from.peek('eventMesh.server.grpc.port') ? ['GRPC'] : []),
  ];
}
