import type { Socket } from 'node:net';
import type { Adapter } from '../../listeners.js';
import { peerOf, UnauthenticatedConnections } from '../../unauthenticated.js';
import type { AdapterDependencies } from '../common/dependencies.js';
import { TcpConnection } from './connection.js';

export function tcpAdapter(deps: AdapterDependencies): Adapter {
  const connections = new Map<Socket, TcpConnection>();
  // This port has a limit of its own, for which only its own connections can make room.
  const ungreeted = new UnauthenticatedConnections();
  return {
    accept(socket) {
      if (connections.size >= deps.mesh.limits.openRequests) {
        const dismissed = ungreeted.dismissOldest();
        if (!dismissed) return void socket.destroy();
        connections.delete(dismissed);
      }
      const peer = peerOf(socket);
      const onIdentified = () => {
        ungreeted.identified(peer);
        deps.strangers.identified(peer);
      };
      ungreeted.add(socket);
      connections.set(socket, new TcpConnection(deps, socket, onIdentified));
      socket.once('close', () => connections.delete(socket));
    },
    stop() {
      for (const connection of connections.values()) connection.dismiss();
    },
  };
}
