create extension if not exists vector;

-- Roles belong to the cluster, so another database may have made them, even at this moment.
do $$
declare name text;
begin
    foreach name in array array['overnight_tenant', 'overnight_system'] loop
        begin
            execute format('create role %I nologin', name);
        exception when duplicate_object or unique_violation then null;
        end;
        if not pg_has_role(name, 'set') then
            execute format('grant %I to current_user', name);
        end if;
    end loop;
end $$;

create function current_organization() returns uuid language sql stable
    return nullif(current_setting('overnight.organization', true), '')::uuid;

-- Every table is put behind one of these two.
create procedure reserve_for_system(target regclass) language plpgsql as $$
begin
    execute format('alter table %s enable row level security', target);
    execute format('create policy system on %s to overnight_system using (true)', target);
    execute format('grant select, insert, update, delete on %s to overnight_system', target);
end $$;

create procedure wall_by_organization(target regclass, owner_column name default 'organization_id')
language plpgsql as $$
begin
    call reserve_for_system(target);
    execute format('create policy tenant on %s to overnight_tenant using (%I = current_organization())',
                   target, owner_column);
    execute format('grant select, insert, update, delete on %s to overnight_tenant', target);
end $$;

-- Tenancy

create table organization (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    slug text not null unique,
    created_at timestamptz not null
);
call wall_by_organization('organization', 'id');
insert into organization (slug, created_at) values ('default', now());

create table project (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    key text not null,
    repo text not null,
    pool text not null,
    settings jsonb not null,
    version integer not null default 1,
    created_at timestamptz not null,
    unique (organization_id, key)
);
call wall_by_organization('project');

-- Events, effects and repeated requests

create table event (
    seq bigint generated always as identity primary key,
    transaction_id xid8 not null default pg_current_xact_id(),
    organization_id uuid default current_organization() references organization,  -- null: the platform's
    type text not null,
    actor text not null,
    subject_id uuid not null,
    data jsonb not null,
    at timestamptz not null
);
create index event_tail on event (organization_id, transaction_id, seq);
create index event_of_subject on event (subject_id, transaction_id, seq);
call wall_by_organization('event');
revoke update, delete on event from overnight_tenant, overnight_system;

create table outbox (
    seq bigint generated always as identity primary key,
    organization_id uuid not null default current_organization() references organization,
    kind text not null,
    payload jsonb not null,
    tries integer not null default 0,
    due_at timestamptz not null
);
create index outbox_due on outbox (due_at);
call wall_by_organization('outbox');

create table idempotent_request (
    organization_id uuid default current_organization() references organization,
    actor text not null,
    key text not null,
    fingerprint text not null,
    response jsonb not null,
    created_at timestamptz not null,
    unique nulls not distinct (organization_id, actor, key)
);
create index idempotent_request_age on idempotent_request (created_at);
call wall_by_organization('idempotent_request');

-- Identity

create table person (
    id uuid primary key default gen_random_uuid(),
    name text not null unique,
    created_at timestamptz not null
);
call reserve_for_system('person');

create table role_binding (
    person_id uuid not null references person,
    organization_id uuid references organization,  -- null: the whole platform
    role text not null,
    unique nulls not distinct (person_id, organization_id, role)
);
call reserve_for_system('role_binding');

create table api_token (
    hash text primary key,
    person_id uuid not null references person,
    name text not null,
    created_at timestamptz not null,
    unique (person_id, name)
);
call reserve_for_system('api_token');

create table signing_key (
    id uuid primary key,
    public_key text not null,
    private_key jsonb not null,  -- sealed
    created_at timestamptz not null
);
call reserve_for_system('signing_key');

create table credential (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    kind text not null,
    form text not null,
    base_url text,
    username text,
    secret jsonb not null,  -- sealed
    updated_at timestamptz not null,
    unique nulls not distinct (organization_id, kind, form, base_url)
);
create unique index one_key_per_provider on credential (organization_id, kind) where kind <> 'git';
call wall_by_organization('credential');

create table host (
    id uuid primary key default gen_random_uuid(),
    name text not null unique,
    pool text not null,
    token_hash text not null unique,
    posture text,
    started_at timestamptz
);
call reserve_for_system('host');

-- Tracker

create table ticket (
    id uuid primary key,
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    project_id uuid not null references project,
    number integer not null,
    key text not null,
    name text,
    idempotency_key text,
    title text not null,
    state text not null
        check (state in ('backlog', 'ready', 'in_progress', 'waiting', 'paused', 'done', 'cancelled')),
    spec jsonb not null,
    branch text not null,
    version integer not null default 1,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    unique (organization_id, key),
    unique (project_id, number),
    unique (project_id, idempotency_key)
);
create index ticket_listing on ticket (organization_id, seq);
create index ticket_by_name on ticket (organization_id, name) where name is not null;
create index ticket_schedulable on ticket (organization_id, state, seq) where state in ('ready', 'in_progress');
call wall_by_organization('ticket');

create table dependency (
    organization_id uuid not null default current_organization() references organization,
    ticket_id uuid not null references ticket,
    blocker_id uuid not null references ticket,
    primary key (ticket_id, blocker_id),
    check (ticket_id <> blocker_id)
);
create index dependency_by_blocker on dependency (blocker_id);
call wall_by_organization('dependency');

-- Flows and runs

create table flow (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    ticket_id uuid not null references ticket,
    state text not null default 'live' check (state in ('live', 'done', 'cancelled')),
    pipeline jsonb not null,
    place jsonb not null,
    generation integer not null default 1,  -- names the one execution that may drive the flow
    advances integer not null default 0,
    step text,
    task_token text,
    overdue_at timestamptz not null,
    landed_commit text,
    created_at timestamptz not null
);
create unique index one_live_flow_per_ticket on flow (ticket_id) where state = 'live';
create index flow_of_ticket on flow (ticket_id, seq);
create index flow_overdue on flow (overdue_at) where state = 'live';
call wall_by_organization('flow');

create sequence fence;
grant usage on sequence fence to overnight_tenant, overnight_system;

create table run (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    project_id uuid not null references project on delete cascade,
    ticket_id uuid references ticket,
    flow_id uuid references flow,
    stage text not null,
    attempt integer not null,
    pool text not null,
    lane text,  -- the branch that a merge lands on
    work jsonb not null,
    status text not null default 'queued'
        check (status in ('queued', 'running', 'succeeded', 'failed', 'blocked', 'errored', 'cancelled')),
    host_id uuid references host,
    posture text,
    claim_id uuid,
    fence bigint,
    lease_expires_at timestamptz,
    in_grace boolean not null default false,
    park_at timestamptz,  -- when the session is to be ended, with its work kept
    progress text,
    report jsonb,
    result jsonb,
    failure text,
    error text,
    transcript_batches integer not null default 0,
    created_at timestamptz not null,
    announced_at timestamptz not null,
    started_at timestamptz,
    finished_at timestamptz,
    check ((ticket_id is null) = (flow_id is null)),
    check (status <> 'running' or (host_id is not null and fence is not null and lease_expires_at is not null))
);
create unique index one_live_run_per_flow on run (flow_id) where status in ('queued', 'running');
create unique index one_live_merge_per_lane on run (organization_id, lane) where status in ('queued', 'running');
create index run_of_ticket on run (ticket_id, seq);
create index run_of_flow on run (flow_id, seq);
create index run_of_project on run (project_id);
call wall_by_organization('run');

create table request (
    id uuid primary key default gen_random_uuid(),
    seq bigint generated always as identity,
    organization_id uuid not null default current_organization() references organization,
    number integer not null,
    ticket_id uuid not null references ticket,
    kind text not null,
    cause text,
    text text not null,
    commit text,
    status text not null default 'open' check (status in ('open', 'answered', 'withdrawn')),
    answer text,
    answered_by text,
    created_at timestamptz not null,
    closed_at timestamptz,
    unique (organization_id, number)
);
create unique index one_open_request_per_ticket on request (ticket_id) where status = 'open';
create index request_of_ticket on request (ticket_id, seq);
call wall_by_organization('request');

-- Merging

create table evidence (
    seq bigint generated always as identity primary key,
    organization_id uuid not null default current_organization() references organization,
    flow_id uuid not null references flow,
    kind text not null check (kind in ('checks', 'review', 'approval')),
    passed boolean not null,
    commit text not null,
    tree text,
    checks text[],
    given_by text not null,
    created_at timestamptz not null,
    check (kind <> 'checks' or (tree is not null and checks is not null))
);
create index evidence_of_flow on evidence (flow_id);
call wall_by_organization('evidence');
revoke update, delete on evidence from overnight_tenant, overnight_system;

create table push_intent (
    seq bigint generated always as identity primary key,
    organization_id uuid not null default current_organization() references organization,
    flow_id uuid not null references flow,
    run_id uuid not null references run,
    purpose text not null,
    ref text not null,
    expected text,
    commit text not null,
    tree text not null,
    result jsonb,
    abandoned boolean not null default false,  -- known not to have gone through
    created_at timestamptz not null,
    unique (run_id, purpose, commit)
);
create index push_intent_of_flow on push_intent (flow_id);
call wall_by_organization('push_intent');

-- Budgets

create table budget (
    organization_id uuid not null default current_organization() references organization,
    scope_id uuid primary key,
    name text not null,
    max_usd numeric not null,
    max_tokens bigint,
    -- What is spent, and what is reserved for calls in flight.
    used_usd numeric not null default 0 check (used_usd >= 0),
    used_tokens bigint not null default 0 check (used_tokens >= 0)
);
call wall_by_organization('budget');

create table model_call (
    id uuid primary key default gen_random_uuid(),
    organization_id uuid not null default current_organization() references organization,
    project_id uuid not null references project,
    ticket_id uuid not null references ticket,
    run_id uuid not null references run,
    model text not null,
    status text not null default 'reserved' check (status in ('reserved', 'estimated', 'settled')),
    -- The bound while the call is reserved, and afterwards what it used.
    cost_usd numeric not null,
    tokens bigint not null,
    usage jsonb,
    created_at timestamptz not null,
    expires_at timestamptz not null
);
create index model_call_of_project on model_call (project_id, created_at);
create index model_call_of_ticket on model_call (ticket_id);
create index model_call_in_flight on model_call (expires_at) where status = 'reserved';
call wall_by_organization('model_call');
