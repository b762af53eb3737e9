/**
 * An event's context attributes and extensions by name, without its data. It may be an ordinary
 * object, so look up a name that a user chose with `Object.hasOwn`.
 */
export type Attributes = Readonly<Record<string, string | number | boolean>>;
