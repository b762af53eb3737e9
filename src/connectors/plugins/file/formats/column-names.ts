// Words that name columns. They tell a header from data where all the cells are text.

const setOf = (words: string) => new Set(words.trim().split(/\s+/));

/** These are hardly ever data, also at the end of a phrase such as `Pet Name`. */
const SURE = setOf(`
  id uuid guid name firstname lastname fullname surname nickname username filename hostname sku
  description timestamp vorname nachname nom prénom nombre apellido cognome naam имя фамилия
  姓名 名称 名前 氏名 이름
`);

const USUAL = setOf(`
  account action active address age agent amount answer app area artist assignee at attribute
  author body branch brand by capital category channel city class client code col color colour
  column comment company completion contact content cost count country county course created
  currency customer data date day definition department dept destination detail device domain
  duration email employee end entity event field file first from full gender genre grade group
  header home host index industry info input invoice ip is item job key kind label lang language
  last level line link location login mail make manager manufacturer member message method metric
  middle model month msg no note num number order org organisation organization origin output
  owner parent password path payload person phone place port position postcode price priority
  product project prompt property province qty quantity query question rating reason recipient ref
  reference region request response result role room score sender sentence service setting
  severity sex size source species start state status store street student subject summary
  supplier tag target task team term text time title to topic total town translation type unit
  updated url user val value vendor version website word year zip zone
  adresse anzahl artikel beschreibung betrag datum firma kunde land menge nummer ort plz preis
  stadt straße titel typ wert
  catégorie montant numéro pays prix produit société statut titre valeur ville
  cantidad ciudad cliente correo descripción dirección estado fecha país precio producto tipo valor
  nome cidade città indirizzo plaats stad
  адрес город дата название статус страна
  地址 城市 国家 日期 状态 类型 部门 住所
`);

/** `orderDate2` and `Order date` have the same words. */
const wordsOf = (cell: string) =>
  cell
    .replace(/(?<=\p{Ll})(?=\p{Lu})/gu, ' ')
    .toLowerCase()
    .replace('e-mail', 'email')
    .match(/\p{L}+/gu) ?? [];

const isUsual = (word: string) =>
  [word, word.replace(/s$/, '')].some((form) => SURE.has(form) || USUAL.has(form));

export const isSureName = (cell: string) => SURE.has(wordsOf(cell).at(-1) ?? '');

/** In a phrase each word must be usual, since `Mexico City` is data and `billing_city` is not. */
export function isUsualName(cell: string): boolean {
  const words = wordsOf(cell);
  if (words.length === 0 || !/^\p{L}/u.test(cell)) return false;
  if (words.length <= 2 && isSureName(cell)) return true;
  return (/\s/.test(cell) ? words : words.slice(-1)).every(isUsual);
}
