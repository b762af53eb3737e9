import { hash } from 'node:crypto';

/**
 * A sink's client id is this and its generation. Each run has its own, so that the mesh can take
 * an earlier one out of the group: a frozen worker's connection would get events for a minute more.
 */
export const clientPrefixOf = (connectorId: string): string =>
  `connector-${hash('sha256', connectorId).slice(0, 24)}-`;
