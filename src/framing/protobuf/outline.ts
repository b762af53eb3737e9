import { safeName } from './names.js';

// Frames number messages by the text of their schema, whose order protobufjs does not keep.

const COMMENT = String.raw`//[^\n\r]*|/\*[\s\S]*?(?:\*/|$)`;
const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"?|'[^'\\]*(?:\\.[^'\\]*)*'?`;
const TOKEN = new RegExp(String.raw`${COMMENT}|${STRING}|[\w.]+|\S`, 'g');

export interface DeclaredMessage {
  /** With its package. */
  readonly name: string;
  /** The entry type of a map field, or a group: no `message` declares it. */
  readonly isHidden: boolean;
  /** For an entry type that protobufjs does not have, the name of its map field. */
  readonly mapField?: string;
  readonly nested: DeclaredMessage[];
}

export function withSafeNames(text: string): string {
  return text.replace(TOKEN, (token) => (/^[\w.]/.test(token) ? safeName(token) : token));
}

/** The messages that a valid file declares, in the order of its text. */
export function outlineOf(text: string): DeclaredMessage[] {
  const file: DeclaredMessage = { name: '', isHidden: false, nested: [] };
  /** For each open brace, the message that declarations go to; none inside an option's value. */
  const scopes: (DeclaredMessage | undefined)[] = [file];
  let statement: string[] = [];
  let packageName = '';

  function declare(
    scope: DeclaredMessage,
    name: string,
    more: Partial<DeclaredMessage>,
  ): DeclaredMessage {
    const declared = {
      name: scope === file ? name : `${scope.name}.${name}`,
      isHidden: true,
      nested: [],
      ...more,
    };
    scope.nested.push(declared);
    return declared;
  }

  function scopeOpenedIn(scope: DeclaredMessage): DeclaredMessage | undefined {
    // From edition 2024 on, `export` or `local` may come first.
    if (statement.at(-2) === 'message' && statement.length <= 3)
      return declare(scope, statement.at(-1) ?? '', { isHidden: false });
    if (statement.length === 2) return scope;
    const group = statement.indexOf('group');
    const isGroup =
      group >= 0 && statement[group + 2] === '=' && !/[=:,[]/.test(statement.at(-1) ?? '');
    return isGroup ? declare(scope, statement[group + 1] ?? '', {}) : undefined;
  }

  for (const [token] of text.matchAll(TOKEN)) {
    if (token.startsWith('//') || token.startsWith('/*')) continue;
    const scope = scopes.at(-1);
    if (token === '{') scopes.push(scope && scopeOpenedIn(scope));
    else if (token === '}') scopes.pop();
    else if (token === ';' && scope === file && statement[0] === 'package')
      packageName = statement[1] ?? '';
    else if (
      token === '=' &&
      scope &&
      statement.length === 7 &&
      statement[0] === 'map' &&
      statement[1] === '<'
    ) {
      const mapField = statement.at(-1) ?? '';
      declare(scope, entryNameOf(mapField), { mapField });
    }
    if (token === '{' || token === '}' || token === ';') statement = [];
    else statement.push(token);
  }
  return file.nested.map((declared) => inPackage(declared, packageName && `${packageName}.`));
}

/** `extra_labels` gives `ExtraLabelsEntry`. */
function entryNameOf(field: string): string {
  return `${field.replace(/(?:^|_)_*(.?)/g, (_, letter: string) => letter.toUpperCase())}Entry`;
}

function inPackage(declared: DeclaredMessage, prefix: string): DeclaredMessage {
  return {
    ...declared,
    name: prefix + declared.name,
    nested: declared.nested.map((inner) => inPackage(inner, prefix)),
  };
}
