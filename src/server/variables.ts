import { isObject } from '../lib/json/object.js';
import { invalidConfig } from '../model/errors.js';
import { validate } from '../model/validate.js';
import { type Environment, expand, variablesIn } from '../model/variables.js';
import { everySetting, fromText, settingTypes, type SettingsTree } from './settings-tree.js';
import { settingsSchema } from './settings.js';

/** Kubernetes sets variables that begin as ours do, but a misspelt one of these would open the mesh. */
const STRICT_NAME = /^actormesh(?:security|runtimetls)/;
/** The settings without which the mesh lets in more. */
const GUARD = /^(?:security\.gate\.(?:principals|acl|jwt|signature)|runtime\.tls)\b/;
/** Such as a shell's `${NAME:-default}`. */
const BAD_REFERENCE = /\$\{(?![A-Za-z_]\w*\})[^}]*\}/;
const BARE_REFERENCE = /^\$[A-Z_][A-Z\d_]*$/;

const plain = (name: string) => name.replaceAll('_', '').toLowerCase();

/** The settings that variables give. `runtime.nodeId` is ACTORMESH_RUNTIME_NODE_ID. */
export function fromEnvironment(environment: Environment): SettingsTree[] {
  const given = Object.entries(environment).filter(([name]) => name.startsWith('ACTORMESH_'));
  if (given.length === 0) return [];
  const settings = new Map(
    everySetting().map((setting) => [plain(`actormesh${setting.path.join('')}`), setting]),
  );
  return given.flatMap(([name, text]) => {
    if (text === undefined) return [];
    const setting = settings.get(plain(name));
    if (!setting && STRICT_NAME.test(plain(name)))
      throw invalidConfig(`unknown variable ${name}: it names no setting`);
    if (!setting) return [];
    const { path, type } = setting;
    if (text === '' && GUARD.test(path.join('.')))
      throw invalidConfig(`the variable ${name} is empty; give it a value, or unset it`);
    if (text === '') return [];
    const tree = withVariables(
      path.reduceRight<unknown>(
        (value, key) => ({ [key]: value }),
        fromText(text, type),
      ) as SettingsTree,
      environment,
    );
    validate(settingsSchema, tree, `${name}, the setting`, 'INVALID_CONFIG');
    return [tree];
  });
}

/** Puts each variable's value in the place of `${NAME}`, and then gives the text its setting's type. */
export function withVariables(tree: SettingsTree, environment: Environment): SettingsTree {
  function fill(value: unknown, name: string, type: () => unknown): unknown {
    // The worker fills these in when it starts the connector, and hides their values in its logs.
    if (/^connector\.definitions\[\d+\]\.config$/.test(name)) return value;
    if (Array.isArray(value))
      return value.map((item, index) => fill(item, `${name}[${index}]`, () => 'string'));
    if (isObject(value)) return fillTree(value, `${name}.`);
    if (typeof value !== 'string' || !value.includes('$')) return value;
    const text = expandStrictly(value, name, environment);
    return text === value ? value : fromText(text, type());
  }
  function fillTree(given: SettingsTree, prefix: string): SettingsTree {
    const entries = Object.entries(given).map(([key, value]) => {
      const name = prefix + key;
      return [key, fill(value, name, () => settingTypes().get(name.replace(/\[\d+\]/g, '')))];
    });
    return Object.fromEntries(entries) as SettingsTree;
  }
  return fillTree(tree, '');
}

/** Text that was meant as a variable must never serve as a secret, since anyone could guess it. */
function expandStrictly(text: string, setting: string, environment: Environment): string {
  if (BAD_REFERENCE.test(text) || (setting.startsWith('security.') && BARE_REFERENCE.test(text)))
    throw invalidConfig(`${setting} looks like a variable, which must be written as \${NAME}`);
  const empty = variablesIn(text).find((name) => environment[name] === '');
  if (empty !== undefined)
    throw invalidConfig(`${setting} needs the variable ${empty}, which is empty`);
  return expand(text, setting, environment) as string;
}
