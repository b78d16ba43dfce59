// Reads the parts of JSON Schema that the API's description uses.

export class Schemas {
  constructor(spec) {
    this.named = spec.components?.schemas ?? {};
  }

  resolve(schema) {
    return schema.$ref ? { ...this.named[schema.$ref.split("/").at(-1)], ...schema, $ref: null } : schema;
  }

  /** The alternatives that a schema allows, each resolved. */
  options(schema) {
    const own = this.resolve(schema);
    return own.anyOf ? own.anyOf.flatMap((option) => this.options(option)) : [own];
  }

  type(schema) {
    const name = (own) => {
      if (own.enum) return own.enum.map((value) => JSON.stringify(value)).join(" | ");
      return own.type === "array" ? `list of ${this.type(own.items ?? {})}` : (own.type ?? "any");
    };
    return this.options(schema).map(name).join(" | ");
  }

  /** The default and the limits, in words. */
  limits(schema) {
    const own = Object.assign({}, ...this.options(schema), this.resolve(schema));
    return [
      own.minimum !== undefined && `At least ${own.minimum}.`,
      own.maximum !== undefined && `At most ${own.maximum}.`,
      own.maxLength !== undefined && `Up to ${own.maxLength} characters.`,
      own.default !== undefined && own.default !== null && `Default: \`${JSON.stringify(own.default)}\`.`,
    ].filter(Boolean);
  }

  /** Every field, nested ones by their path: { name, schema, required, description }. */
  fields(schema, prefix = "") {
    return this.options(schema).flatMap((own) => {
      if (own.items) return this.fields(own.items, prefix.replace(/\.?$/, "[]."));
      return Object.entries(own.properties ?? {}).flatMap(([name, field]) => [
        { name: prefix + name, schema: field, required: own.required?.includes(name), description: field.description },
        ...this.fields(field, `${prefix}${name}.`),
      ]);
    });
  }
}
