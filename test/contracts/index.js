// Published as actormesh/contracts, so these files import only what `files` in package.json names.
export { brokerContract } from './broker.js';
export { eventLogContract } from './event-log.js';
export { mailboxContract } from './mailbox.js';
export { metaStoreContract } from './meta-store.js';
export { stateStoreContract } from './state-store.js';
export { connectorContract } from './connector.js';
