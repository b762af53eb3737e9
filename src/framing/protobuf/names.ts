// protobufjs drops whatever is called `__proto__`, which is also its name for the oneof around an
// optional `_proto__`. Further underscores in front change no JSON name.

/** What a name, plain or dotted, is called inside protobufjs. */
export const safeName = (name: string) => name.replace(/\b_+proto__\b/g, '__$&');

export const originalName = (name: string) => name.replace(/\b__(_+proto__)\b/g, '$1');
