import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { pageOf } from '../support/manual.js';
import { ROOT } from '../support/packed.js';

const docs = readdirSync(join(ROOT, 'docs'), { recursive: true })
  .filter((path) => path.endsWith('.md'))
  .map((path) => join('docs', path));

const proseOf = (page) => pageOf(page).replaceAll(/^```[^]*?^```$/gm, '');

/** As GitHub makes them. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

function linksOf(page) {
  const prose = proseOf(page).replaceAll(/`.*?`/g, '');
  return [...prose.matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].map(([link, path, anchor]) => {
    return { page, link, anchor, target: path ? join(dirname(page), path) : page };
  });
}

t.test('every link leads to a file, and to a heading in it', async (t) => {
  const links = ['README.md', 'CONTRIBUTING.md', ...docs].flatMap(linksOf);
  const isBroken = ({ target, anchor }) =>
    !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  t.ok(links.length > docs.length);
  t.strictSame(links.filter(isBroken), []);
});

t.test('the README lists every page', async (t) => {
  const listed = linksOf('README.md').map(({ target }) => target);
  t.strictSame(
    docs.filter((page) => !listed.includes(page)),
    [],
  );
});
