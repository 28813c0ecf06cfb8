// JSDoc cannot write a type that refers to itself.

/** What an element may hold. `false`, `null` and `undefined` stand for nothing. */
export type Content = Node | string | number | false | null | undefined | Content[];
