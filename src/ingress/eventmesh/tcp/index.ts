import type { Socket } from 'node:net';
import type { Adapter } from '../../listeners.js';
import { peerOf, UnauthenticatedConnections } from '../../unauthenticated.js';
import type { AdapterDependencies } from '../common/dependencies.js';
import { TcpConnection } from './connection.js';

export function tcpAdapter(deps: AdapterDependencies): Adapter {
  const connections = new Map<Socket, TcpConnection>();
  // This port has a limit of its own, for which only its own connections can make room.
  const awaitingHello = new UnauthenticatedConnections();
  return {
    accept(socket) {
      if (connections.size >= deps.mesh.limits.openRequests) {
        const closed = awaitingHello.closeOldest();
        if (!closed) return void socket.destroy();
        connections.delete(closed);
      }
      const peer = peerOf(socket);
      const onIdentified = () => {
        awaitingHello.identified(peer);
        deps.unauthenticated.identified(peer);
      };
      awaitingHello.add(socket);
      connections.set(socket, new TcpConnection(deps, socket, onIdentified));
      socket.once('close', () => connections.delete(socket));
    },
    stop() {
      for (const connection of connections.values()) connection.sayGoodbye();
    },
  };
}
