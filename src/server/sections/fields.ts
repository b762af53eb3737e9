import { z } from 'zod';

export const count = z.int().min(1);
export const text = z.string().min(1);
export const file = text.optional();
export const port = z.int().min(0).max(65_535);
export const webUrl = z.url({ protocol: /^https?$/ });

/** A section that is left empty in YAML reads as null. */
export const section = <Schema extends z.ZodType>(schema: Schema) =>
  z.preprocess((value: z.input<Schema> | undefined) => value ?? {}, schema);

/** A section of whole numbers. */
export const counts = <Name extends string>(
  defaults: Record<Name, number>,
  meanings: Record<NoInfer<Name>, string>,
) =>
  z.strictObject(
    Object.fromEntries(
      (Object.keys(meanings) as Name[]).map((name) => [
        name,
        count.default(defaults[name]).describe(meanings[name]),
      ]),
    ) as Record<Name, z.ZodDefault<typeof count>>,
  );
