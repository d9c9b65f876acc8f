-- What each guard was made from, so that one which a migration loses can be named and made again.

-- Tables and roles go by name, which is all that a rebuilt table shares with the old one.
CREATE TABLE trueup.remembered_guards (
    schema_name name,
    table_name name,
    resource text,
    guard name NOT NULL,
    owner name NOT NULL,
    workspace_column text NOT NULL,
    id_type text NOT NULL, -- that column's
    counted_when text, -- as Postgres prints it, so that it means the same under any search path
    amount text,
    per text,
    pooled boolean NOT NULL,
    columns name[] NOT NULL, -- all that the guard uses, by which a rename is noticed
    stamp text, -- a hash of the call of enforce_limit, by which a repeat is known
    PRIMARY KEY (schema_name, table_name, resource)
);
