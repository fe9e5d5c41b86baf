-- Instances that start together take turns, since IF NOT EXISTS alone can collide.
SELECT pg_advisory_xact_lock(0);
CREATE TABLE IF NOT EXISTS accounts (id bigint PRIMARY KEY, balance bigint NOT NULL, fence bigint NOT NULL);
-- Locks on different paths can have the same token, so a transfer is known by its payer too.
CREATE TABLE IF NOT EXISTS transfers (token bigint, payer bigint, payee bigint, amount bigint, PRIMARY KEY (payer, token));
