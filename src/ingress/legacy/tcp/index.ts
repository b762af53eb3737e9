import type { Adapter } from '../../listeners.js';
import type { Surroundings } from '../core/surroundings.js';
import { TcpConnection } from './connection.js';

export function tcpAdapter(surroundings: Surroundings): Adapter {
  const connections = new Set<TcpConnection>();
  return {
    accept(socket) {
      if (connections.size >= surroundings.mesh.limits.openRequests) return void socket.destroy();
      const connection = new TcpConnection(surroundings, socket);
      connections.add(connection);
      socket.once('close', () => connections.delete(connection));
    },
    stop() {
      for (const connection of connections) connection.dismiss();
    },
  };
}
