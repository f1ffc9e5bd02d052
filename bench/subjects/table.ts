import pg from "pg";
import { CONVERSATIONS, WINDOW } from "../measure.js";
import type { Subject } from "../subject.js";

/** The table that people write themselves, used directly with prepared statements. */
export async function plainTable(connectionString: string, schema: string): Promise<Subject> {
  const pool = new pg.Pool({ connectionString, max: CONVERSATIONS, idleTimeoutMillis: 0 });
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.messages (
    conversation text, seq bigserial, role text NOT NULL, content text NOT NULL,
    created timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (conversation, seq))`);
  return {
    append(id, messages) {
      const tuples = messages.map((_, at) => `($1, $${2 * at + 2}, $${2 * at + 3})`);
      return pool.query({
        name: `append${messages.length}`,
        text: `INSERT INTO ${schema}.messages (conversation, role, content) VALUES ${tuples.join()}`,
        values: [id, ...messages.flatMap(({ role, text }) => [role, text])],
      });
    },
    async newest(id) {
      const text = `SELECT role, content FROM ${schema}.messages WHERE conversation = $1 ORDER BY seq DESC LIMIT ${WINDOW}`;
      const { rows } = await pool.query<{ content: string }>({ name: "newest", text, values: [id] });
      return rows.map(({ content }) => content).reverse();
    },
    close: () => pool.end(),
  };
}
