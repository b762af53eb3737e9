import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';
import { ROOT } from '../support/packed.js';

/** The pages of the manual that describe each entry point. */
const PAGES = {
  '.': ['configuration', 'security', 'storage'],
  './client': ['client'],
  './agent': ['agents', 'client'],
  './testing': ['testing'],
  './connectors': ['connectors/plugins'],
  './contracts': ['storage', 'connectors/plugins'],
  './framing': ['framing-library'],
  './framing/frames': ['framing-library'],
  './framing/registries': ['framing-library'],
};

function wordsInCode(pages = []) {
  const text = pages.map((page) => readFileSync(join(ROOT, `docs/${page}.md`), 'utf8')).join('\n');
  return new Set(text.match(/```[^]*?```|`[^`\n]+`/g)?.flatMap((code) => code.split(/\W+/)));
}

/**
 * The package's exports that the manual shows, and those that it neither shows nor needs as a type
 * in the declaration of one that it shows.
 */
export async function readExports() {
  const { exports } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const entries = Object.entries(exports)
    .map(([name, target]) => [name, join(ROOT, target.types ?? target.replace(/\.js$/, '.d.ts'))])
    .filter(([, path]) => path.endsWith('.d.ts'));
  const options = { module: ts.ModuleKind.NodeNext, noLib: true, types: [] };
  // The names are all in our own files, and reading the others would take seconds.
  const fileExists = (path) => !path.includes('/node_modules/') && ts.sys.fileExists(path);
  const host = { ...ts.createCompilerHost(options), fileExists };
  const paths = entries.map(([, path]) => path);
  const program = ts.createProgram(paths, options, host);
  const checker = program.getTypeChecker();
  const resolve = (symbol) =>
    symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;

  const needed = new Set();
  function need(symbol) {
    if (needed.has(symbol)) return;
    needed.add(symbol);
    for (const declaration of symbol.declarations ?? []) visit(declaration);
  }
  function visit(node) {
    const symbol = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
    if (symbol) need(resolve(symbol));
    ts.forEachChild(node, visit);
  }

  const all = [];
  for (const [entry, path] of entries) {
    const words = wordsInCode(PAGES[entry]);
    const specifier = `actormesh${entry.slice(1)}`;
    const values = await import(specifier);
    const module = checker.getSymbolAtLocation(program.getSourceFile(path));
    for (const symbol of checker.getExportsOfModule(module)) {
      all.push({
        name: `${specifier} ${symbol.name}`,
        symbol: resolve(symbol),
        isShown: words.has(symbol.name),
        isValue: symbol.name in values,
      });
    }
  }
  const shown = all.filter(({ isShown }) => isShown);
  for (const { symbol } of shown) need(symbol);
  const isNeededType = ({ symbol, isValue }) => !isValue && needed.has(symbol);
  return {
    shown: shown.map(({ name }) => name),
    needless: all.filter((one) => !one.isShown && !isNeededType(one)).map(({ name }) => name),
  };
}
