import type { Socket } from 'node:net';
import type { Adapter } from '../../listeners.js';
import { peerOf, Strangers } from '../../unauthenticated.js';
import type { Surroundings } from '../common/dependencies.js';
import { TcpConnection } from './connection.js';

export function tcpAdapter(surroundings: Surroundings): Adapter {
  const connections = new Map<Socket, TcpConnection>();
  // This port has a limit of its own, for which only its own connections can make room.
  const ungreeted = new Strangers();
  return {
    accept(socket) {
      if (connections.size >= surroundings.mesh.limits.openRequests) {
        const dismissed = ungreeted.dismissOldest();
        if (!dismissed) return void socket.destroy();
        connections.delete(dismissed);
      }
      const peer = peerOf(socket);
      const onIdentified = () => {
        ungreeted.identified(peer);
        surroundings.strangers.identified(peer);
      };
      ungreeted.add(socket);
      connections.set(socket, new TcpConnection(surroundings, socket, onIdentified));
      socket.once('close', () => connections.delete(socket));
    },
    stop() {
      for (const connection of connections.values()) connection.dismiss();
    },
  };
}
