//! Server-sent event streams.

use abide_runner::{Block, Reply, ToolCall};

use crate::support::*;

#[test]
fn a_stream_starts_after_the_given_event_and_the_header_takes_precedence() {
    let (_app, client) = App::start(|_| say("done"));
    let (agent, run) = client.start(json!({"prompt": "go"}));
    client.result(&run);
    for path in [agent, run] {
        let open = |headers| client.request(&format!("GET {path}/stream?after=1"), headers, "");
        let first_id = |headers| open(headers).unwrap().messages().next().unwrap().id;
        assert_eq!([first_id(""), first_id("last-event-id: 2\r\n")], [Some(2), Some(3)]);
        open("last-event-id: x\r\n").unwrap().json(400);
    }
}

#[test]
fn a_stream_sends_new_events_until_its_token_is_revoked_or_the_server_stops() {
    let (app, operator) = App::without_worker(|_| {});
    let viewer = with_new_token(&operator, "ada", "viewer");
    let (agent, _) = operator.start(json!({"prompt": "first"}));
    let send = |prompt| operator.post(&format!("{agent}/runs"), json!({"prompt": prompt}), 202);
    let [mut kept, mut revoked] = [&operator, &viewer].map(|client| {
        client.stream(&agent, "last-event-id: 1\r\n").messages().map(|it| text(&it.data, "prompt"))
    });
    send("second");
    assert_eq!([kept.next().unwrap(), revoked.next().unwrap()], ["second"; 2]);

    operator.post("/v1/tokens/ada/revoke", json!({}), 204);
    send("third");
    assert_eq!((kept.next().as_deref(), revoked.next()), (Some("third"), None));
    app.stopping.cancel();
    assert_eq!(kept.next(), None);
}

#[test]
fn a_client_that_does_not_read_its_stream_holds_one_small_page_and_does_not_block_the_run() {
    // The replies are much larger than the socket buffers.
    let (_app, client) = App::start(|request| match request.turns {
        0..4 => Reply::new([
            Block::text("x".repeat(2 << 20)),
            Block::Call(ToolCall::new("count", json!({"to": 1}))),
        ]),
        _ => say("done"),
    });
    let (agent, run) = client.start(json!({"prompt": "go"}));
    let _unread = client.stream(&agent, "");
    wait_until("the run ends", || client.get(&run)["status"] == "finished");

    let (mut after, mut replies_by_page) = (0, Vec::new());
    loop {
        let page = client.get(&format!("{agent}/events?after={after}"));
        let events = page["events"].as_array().unwrap();
        replies_by_page.push(events.iter().filter(|it| it.to_string().len() > 2 << 20).count());
        after = events.last().unwrap()["seq"].as_u64().unwrap();
        if page["more"] == false {
            break;
        }
    }
    assert_eq!(replies_by_page, [2, 2, 0]);
}
