import { fileURLToPath } from 'node:url';
import t from 'tap';
import ts from 'typescript';

t.test('the types take what is right, and refuse slips', async (t) => {
  const file = fileURLToPath(new URL('fixtures/types.mts', import.meta.url));
  const options = {
    strict: true,
    module: ts.ModuleKind.NodeNext,
    target: ts.ScriptTarget.ES2023,
    lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
    types: [],
  };
  // Reading the types of the server's libraries would take seconds.
  const fileExists = (path) =>
    !/node_modules\/(?!@standard-schema)/.test(path) && ts.sys.fileExists(path);
  const program = ts.createProgram([file], options, {
    ...ts.createCompilerHost(options),
    fileExists,
  });
  const source = program.getSourceFile(file);
  const errors = program.getSemanticDiagnostics(source).map(({ start, messageText }) => {
    const { line } = source.getLineAndCharacterOfPosition(start);
    return `${line + 1}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`;
  });
  t.strictSame(errors, []);
});
