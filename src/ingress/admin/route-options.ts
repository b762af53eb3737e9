/** The options of a route that needs the admin token. */
export function adminSchema<const Schema extends object>(summary: string, schema: Schema) {
  return { schema: { tags: ['Admin'], summary, ...schema } };
}
