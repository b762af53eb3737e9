import t from 'tap';
import { parse } from '../../../../dist/src/model/filter/cesql/parser.js';
import { evaluate } from '../../../support/cesql.js';

t.test('a syntax error gives its position and its cause', (t) => {
  for (const [source, message] of [
    ['', '1, expected a value but found the end'],
    ['a = ', '5, expected a value but found the end'],
    ['a == 1', '4, expected a value but found "="'],
    ["a 'b'", '3, expected an operator but found a string'],
    ['(a', '3, expected ")" but found the end'],
    ['a)', '2, expected an operator but found ")"'],
    ["a = 'b\\'", '5, a string starts that is never closed'],
    ['a = 1.5', '6, the character "." is not allowed'],
    ['a = 😀', '5, the character "😀" is not allowed'],
    ['a LIKE b', '8, expected a quoted pattern but found "b"'],
    ['a NOT 1', '7, expected LIKE or IN but found "1"'],
    ['a IN 1', '6, expected "(" but found "1"'],
    ['a IN ()', '7, expected a value but found ")"'],
    ['ABS(1 2)', '7, expected "," or ")" but found "2"'],
    ['EXISTS true', '8, expected an attribute name but found "TRUE"'],
    ['__proto__', '1, an attribute name may hold only letters and digits'],
    ['+a', '2, expected an integer but found "a"'],
    ['2147483648', '1, the integer does not fit in 32 bits'],
    ['-2147483649', '2, the integer does not fit in 32 bits'],
    ['(((a)))', '4, the expression is nested more than 2 levels deep'],
  ]) {
    t.throws(() => parse(source, 2), { message: `at position ${message}` }, source);
  }
  t.end();
});

t.test('operators bind and group as the specification says', (t) => {
  for (const [source, value] of [
    ['TRUE OR TRUE AND FALSE', false],
    ['FALSE AND TRUE OR TRUE', true],
    ['TRUE XOR TRUE OR TRUE', true],
    ['10 - 3 - 2', 5],
    ['12 / 3 / 2', 2],
    ['4 -1', 3],
    ['1 + 2 * 3 = 7 AND 2 < 1 + 2', true],
    ["NOT 'true' LIKE 'f%'", true],
    ['5 + 1 IN (1)', 6],
  ]) {
    t.strictSame(evaluate(source), { value, error: undefined }, source);
  }
  t.end();
});

t.test('names ignore case and may start with a digit; strings are never keywords', (t) => {
  t.equal(evaluate('Upper(2FA)', { '2fa': 'on' }).value, 'ON');
  t.equal(evaluate("CONCAT('NOT',\n\t'(', \"AND\")").value, 'NOT(AND');
  t.end();
});
