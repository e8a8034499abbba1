//! Reads. Each is one statement, so it sees a consistent snapshot.

use std::sync::Arc;

use abide_store_api::{
    AgentId, AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, ChangeQuery, Entry,
    EntryQuery, Event, EventQuery, EventRange, Holder, NumberedRun, Page, Result, Revision, RunId,
    RunQuery, RunRecord, Seq, Stored, Timestamp, TreeId, TreeQuery, TreeRecord,
    limits::PAGE_PAYLOAD_BYTES,
};
use tokio_postgres::Row;

use crate::{
    database::Database,
    handles::unmarked,
    request::Request,
    value::{Columns, counter, escape, prefix_end},
};

pub(crate) async fn trees(db: &Arc<Database>, query: &TreeQuery) -> Result<Page<TreeRecord>> {
    let request = Request::new(
        "SELECT id, revision, last_seq, queue, due_ms, expires_ms,
                CASE WHEN expires_ms > abide.now_ms() THEN holder END AS holder
         FROM abide.trees WHERE true",
    )
    .filter("id", query.id.as_ref().map(TreeId::as_str))
    .when(query.after.as_ref(), |it, id| it.sql(" AND id > ?").label(id.as_str()))
    .sql(" ORDER BY id");
    page(db, request, query.limit, |row| {
        let expires_at = row.value::<Option<_>>("expires_ms")?.map(Timestamp);
        Ok(TreeRecord {
            id: row.label("id")?,
            revision: Revision(row.counter("revision")?),
            last_seq: Seq(row.counter("last_seq")?),
            queue: row.optional_label("queue")?,
            due_at: row.value::<Option<_>>("due_ms")?.map(Timestamp),
            holder: row
                .optional_label("holder")?
                .map(|it| Holder { name: unmarked(it), expires_at }),
        })
    })
    .await
}

pub(crate) async fn agents(
    db: &Arc<Database>,
    query: &AgentQuery,
) -> Result<Page<Stored<AgentRecord>>> {
    let prefix = query.id_prefix.as_deref();
    let request = Request::new(
        "SELECT id, tree, version, parent, origin, project, status, updated_ms, body
         FROM abide.agents WHERE true",
    )
    .filter("id", query.id.as_ref().map(AgentId::as_str))
    .filter("tree", query.tree.as_ref().map(TreeId::as_str))
    .filter("origin", query.origin.as_deref())
    .filter("project", query.project.as_deref())
    .sql(if query.roots_only { " AND parent IS NULL" } else { "" })
    .when(prefix, |it, prefix| it.sql(" AND id >= ?").label(prefix))
    .when(prefix.and_then(|it| prefix_end(&escape(it))), |it, end| it.sql(" AND id < ?").bind(end))
    .when(query.after.as_ref(), |it, (at, id)| {
        it.sql(" AND (updated_ms, id) < (?, ?)").bind(at.0).label(id.as_str())
    });
    let request = match &query.statuses[..] {
        // Unlike a list of statuses, a single status can be read from its index in order.
        [] | [_] => request.filter("status", query.statuses.first().map(String::as_str)),
        statuses => request
            .sql(" AND status = ANY(?)")
            .bind(statuses.iter().map(|status| escape(status).into_owned()).collect::<Vec<_>>()),
    };
    page(db, request.sql(" ORDER BY updated_ms DESC, id DESC"), query.limit, |row| {
        let id: AgentId = row.label("id")?;
        let record = AgentRecord {
            parent: row.optional_label("parent")?,
            origin: row.label("origin")?,
            project: row.label("project")?,
            status: row.label("status")?,
            updated_at: Timestamp(row.value("updated_ms")?),
            body: row.json("body", || format!("{}, agent {:?}", db.place, id.as_str()))?,
            id,
        };
        stored(row, record)
    })
    .await
}

pub(crate) async fn runs(db: &Arc<Database>, query: &RunQuery) -> Result<Page<Stored<RunRecord>>> {
    let request = Request::new(
        "SELECT id, tree, version, agent, turn, status, body FROM abide.runs WHERE true",
    )
    .filter("id", query.id.as_ref().map(RunId::as_str))
    .filter("tree", query.tree.as_ref().map(TreeId::as_str))
    .filter("agent", query.agent.as_ref().map(AgentId::as_str))
    .when(query.after.as_ref(), |it, (turn, id)| {
        it.sql(" AND (turn, id) > (?, ?)").bind(*turn).label(id.as_str())
    })
    .sql(" ORDER BY turn, id");
    page(db, request, query.limit, |row| {
        let id: RunId = row.label("id")?;
        let record = RunRecord {
            agent: row.label("agent")?,
            turn: row.value("turn")?,
            status: row.label("status")?,
            body: row.json("body", || format!("{}, run {:?}", db.place, id.as_str()))?,
            id,
        };
        stored(row, record)
    })
    .await
}

pub(crate) async fn events(db: &Arc<Database>, query: &EventQuery) -> Result<Page<Event>> {
    const OF_TREE: &str = "tree_no = (SELECT no FROM abide.trees WHERE id = ?)";
    const OF_RUN: &str =
        "run_no = (SELECT no FROM abide.runs WHERE id = ? AND tree IS NOT DISTINCT FROM ?)";
    let tree = query.tree.as_str();
    // Run ids need to be looked up only when reading a whole tree's events.
    let (order, run, known_run) = match &query.range {
        EventRange::After(_) => ("seq", "(SELECT id FROM abide.runs WHERE no = run_no)", None),
        EventRange::Run(run, _) | EventRange::Key(run, _) => ("index", "NULL", Some(run)),
    };
    // Events beyond the page's size limit only show that more exist, so omit their payloads.
    let request = Request::new(&format!(
        "SELECT seq, index, at_ms, kind, key, {run} AS run,
                CASE WHEN sum(octet_length(payload)) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING)
                          - octet_length(payload) < {PAGE_PAYLOAD_BYTES}
                     THEN payload ELSE 'null' END AS payload
         FROM abide.events WHERE "
    ));
    let request = match &query.range {
        EventRange::After(seq) => {
            request.sql(OF_TREE).label(tree).sql(" AND seq > ?").bind(counter(seq.0))
        }
        EventRange::Run(run, index) => {
            let request = request.sql(OF_RUN).label(run.as_str()).label(tree);
            request.sql(" AND index > ?").bind(counter(*index))
        }
        EventRange::Key(run, key) => {
            request.sql(OF_RUN).label(run.as_str()).label(tree).filter("key", Some(key))
        }
    };
    let request = request.sql(" ORDER BY ").sql(order).work_bytes(PAGE_PAYLOAD_BYTES);
    let events = items(db, request, query.limit, |row| {
        let seq = Seq(row.counter("seq")?);
        Ok(Event {
            seq,
            index: row.counter("index")?,
            run: known_run.map_or_else(|| row.label("run"), |run| Ok(run.clone()))?,
            kind: row.label("kind")?,
            at: Timestamp(row.value("at_ms")?),
            key: row.optional_label("key")?,
            payload: row
                .json("payload", || format!("{}, event {seq} of tree {tree:?}", db.place))?,
        })
    });
    Ok(Page::take_sized(events.await?, query.limit, |event| event.payload.as_str().len()))
}

pub(crate) async fn newest_runs(
    db: &Arc<Database>,
    query: ChangeQuery,
) -> Result<Page<NumberedRun>> {
    // A damaged store may have a run without a tree.
    let request = Request::new(
        "SELECT no, id, tree,
                coalesce((SELECT revision FROM abide.trees t WHERE t.id = r.tree), 0) AS revision
         FROM abide.runs r WHERE no < ? ORDER BY no DESC",
    )
    .bind(query.before.map_or(i64::MAX, counter));
    page(db, request, query.limit, |row| {
        Ok(NumberedRun {
            number: row.counter("no")?,
            run: row.label("id")?,
            tree: row.label("tree")?,
            revision: Revision(row.counter("revision")?),
        })
    })
    .await
}

pub(crate) async fn blobs(db: &Arc<Database>, query: &BlobQuery) -> Result<Page<BlobInfo>> {
    let request = Request::new(
        "SELECT id, octet_length(data)::bigint AS size FROM abide.blobs WHERE tree = ?",
    )
    .label(query.tree.as_str())
    .when(query.after.as_ref(), |it, id| it.sql(" AND id > ?").label(id.as_str()))
    .sql(" ORDER BY id");
    page(db, request, query.limit, |row| {
        Ok(BlobInfo { id: row.label("id")?, size_bytes: row.counter("size")? })
    })
    .await
}

pub(crate) async fn blob(db: &Arc<Database>, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
    // A large blob is requested a second time, with a timeout that suits its size.
    let mut allowed_bytes = 1 << 20;
    loop {
        let request = Request::new(
            "SELECT octet_length(data)::bigint AS size,
                    CASE WHEN octet_length(data) <= ? THEN data END AS data
             FROM abide.blobs WHERE tree = ? AND id = ?",
        )
        .bind(counter(allowed_bytes))
        .label(tree.as_str())
        .label(id.as_str())
        .work_bytes(allowed_bytes as usize)
        .read_bytes(allowed_bytes as usize);
        let Some(row) = db.read(request).await?.pop() else { return Ok(None) };
        match row.value::<Option<Vec<u8>>>("data")? {
            Some(data) => return Ok(Some(data.into())),
            None => allowed_bytes = row.counter("size")?,
        }
    }
}

pub(crate) async fn entries(db: &Arc<Database>, query: &EntryQuery) -> Result<Page<Entry>> {
    let request =
        Request::new("SELECT namespace, key, version, value FROM abide.entries WHERE true")
            .filter("namespace", query.namespace.as_deref())
            .filter("key", query.key.as_deref())
            .when(query.after.as_ref(), |it, (namespace, key)| {
                it.sql(" AND (namespace, key) > (?, ?)").label(namespace).label(key)
            })
            .sql(" ORDER BY namespace, key");
    page(db, request, query.limit, |row| {
        let (namespace, key) = (row.label("namespace")?, row.label("key")?);
        let value =
            row.json("value", || format!("{}, entry {key:?} in {namespace:?}", db.place))?;
        Ok(Entry { namespace, key, version: Revision(row.counter("version")?), value })
    })
    .await
}

fn stored<T>(row: &Row, record: T) -> Result<Stored<T>> {
    Ok(Stored { tree: row.label("tree")?, version: Revision(row.counter("version")?), record })
}

async fn page<T>(
    db: &Arc<Database>,
    request: Request<'static>,
    limit: Option<usize>,
    decode: impl Fn(&Row) -> Result<T>,
) -> Result<Page<T>> {
    Ok(Page::take(items(db, request, limit, decode).await?, limit))
}

/// Returns a page's items, plus the next item if there is one.
async fn items<T>(
    db: &Arc<Database>,
    request: Request<'static>,
    limit: Option<usize>,
    decode: impl Fn(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    let request = request.sql(" LIMIT ?").bind(counter(Page::<T>::capacity(limit) as u64 + 1));
    db.read(request).await?.iter().map(decode).collect()
}
