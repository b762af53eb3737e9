import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { parseDocument } from 'yaml';
import { evaluate } from '../../../support/cesql.js';
import { sharedFixtures } from '../../../support/shared.js';

const fixtures = sharedFixtures('cesql');
const ANY_EVENT = { specversion: '1.0', id: 'an-id', source: '/a/source', type: 'a.type' };

function readCases(file) {
  const document = parseDocument(readFileSync(join(fixtures.path, file), 'utf8'));
  return document.toJS().tests.map((testCase, index) => ({
    ...testCase,
    name: `${file}: ${testCase.name}`,
    // YAML would turn an unquoted `tRuE` or `-10` into a value; the parser must see the text.
    expression: document.getIn(['tests', index, 'expression'], true).source,
  }));
}

t.test('the CESQL 1.0 conformance cases pass', { skip: fixtures.skip }, (t) => {
  const files = readdirSync(fixtures.path).filter((file) => file.endsWith('.yaml'));
  const cases = files.flatMap(readCases);
  for (const { name, expression, event, eventOverrides, result = false, error } of cases) {
    const attributes = { ...(event ?? ANY_EVENT), ...eventOverrides };
    t.strictSame(evaluate(expression, attributes), { value: result, error }, name);
  }
  t.equal(cases.length, 275, 'all of them ran');
  t.end();
});
