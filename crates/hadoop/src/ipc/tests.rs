//! The server against its own client, and against peers that break the rules.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use proptest::prelude::*;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, join},
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::{JoinHandle, yield_now},
    time::timeout,
};
use triply_auth::kerberos::Protection;

use super::{frame::Frame, *};
use crate::proto::common::{
    IpcConnectionContext, RequestHeader, RpcRequestHeader, RpcResponseHeader, RpcSasl,
    rpc_sasl::{SaslAuth, SaslState},
};

const TOKEN: Login = Login::Token { identifier: b"master", password: b"secret" };
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Echo {
    gate: Notify,
}

impl Handler for Echo {
    type Caller = String;

    async fn password(&self, _: &[u8]) -> Result<Vec<u8>, Exception> {
        Ok(b"secret".into())
    }

    async fn admit(&self, credential: Credential, _: Peer) -> Result<String, Exception> {
        match credential {
            Credential::Simple { user, .. } if user == "stranger" => {
                Err(Exception::new(Exception::ACCESS_CONTROL, "no"))
            }
            Credential::Simple { user, .. } => Ok(user),
            Credential::Token { identifier } => Ok(format!("token {}", identifier.escape_ascii())),
            Credential::Kerberos { client, .. } => Ok(client.principal().into()),
        }
    }

    async fn call(&self, caller: &String, call: Call) -> Result<Vec<u8>, Exception> {
        match call.method.as_str() {
            "who" => return call.answer(async |()| Ok(caller.clone())).await,
            "echo" => {}
            "page" => return Ok(vec![0; 1 << 20]),
            "wait" => self.gate.notified().await,
            "open" => self.gate.notify_one(),
            _ => return Err(call.unsupported()),
        }
        call.answer(async |text: String| Ok(text)).await
    }
}

async fn start() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve(listener, Echo::default()));
    address
}

async fn who(address: SocketAddr, login: Login<'_>) -> Result<String, String> {
    let call = async { Client::connect(address, "test", login).await?.call("who", &()).await };
    call.await.map_err(|error| error.to_string())
}

fn request(call_id: i32, messages: &[&[u8]]) -> Vec<u8> {
    let header = RpcRequestHeader { call_id, ..Default::default() }.encode_to_vec();
    frame::encode(&[&[&header[..]], messages].concat())
}

fn opening() -> Vec<u8> {
    [
        &b"hrpc\x09\0\0"[..],
        &request(frame::CONTEXT_CALL, &[&IpcConnectionContext::default().encode_to_vec()]),
    ]
    .concat()
}

fn call(id: i32, method: &str) -> Vec<u8> {
    request(
        id,
        &[&RequestHeader { method_name: method.into(), ..Default::default() }.encode_to_vec(), b""],
    )
}

async fn next_header(stream: &mut (impl AsyncRead + Unpin)) -> RpcResponseHeader {
    Frame::read(stream, 1024).await.unwrap().take().unwrap()
}

#[tokio::test]
async fn callers_are_named_by_their_context_or_their_token() {
    let address = start().await;
    assert_eq!(who(address, Login::Simple { user: "ada" }).await.unwrap(), "ada");
    assert_eq!(who(address, TOKEN).await.unwrap(), "token master");
}

#[tokio::test]
async fn a_refusal_names_its_exception() {
    let address = start().await;
    let forged = who(address, Login::Token { identifier: b"master", password: b"guess" }).await;
    assert!(forged.unwrap_err().starts_with(Exception::INVALID_TOKEN));
    let stranger = who(address, Login::Simple { user: "stranger" }).await;
    assert!(stranger.unwrap_err().starts_with(Exception::ACCESS_CONTROL));
}

#[tokio::test]
async fn a_failed_call_leaves_the_connection_open() {
    let mut client = Client::connect(start().await, "test", TOKEN).await.unwrap();
    let error = client.call::<()>("reserve", &()).await.unwrap_err().to_string();
    assert_eq!(
        error,
        format!("{}: Triply does not support reserve of test on this port", Exception::YARN)
    );
    let large = "x".repeat(1 << 20);
    assert_eq!(client.call::<String>("echo", &large).await.unwrap(), large);
}

#[tokio::test]
async fn a_held_call_does_not_hold_up_the_next() {
    let mut stream = TcpStream::connect(start().await).await.unwrap();
    let ping = request(frame::PING_CALL, &[]);
    stream.write_all(&[opening(), call(1, "wait"), ping, call(2, "echo")].concat()).await.unwrap();
    assert_eq!(next_header(&mut stream).await.call_id, 2);
    stream.write_all(&call(3, "open")).await.unwrap();
    assert_eq!(
        next_header(&mut stream).await.call_id + next_header(&mut stream).await.call_id,
        1 + 3
    );
}

#[tokio::test]
async fn a_bad_frame_closes_that_connection_alone() {
    let address = start().await;
    let mut neighbour = Client::connect(address, "test", TOKEN).await.unwrap();
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "version 9"),
        (b"hrpc\x09\0\xdf\0\x01\0\x01".to_vec(), "exceeds the limit of 65536"),
        ([opening(), vec![0xff; 4]].concat(), "exceeds the limit of 67108864"),
        ([opening(), vec![0, 0, 0, 2, 9, 1]].concat(), "in the middle of a message"),
        ([opening(), call(frame::SASL_CALL, "echo")].concat(), "out of place"),
    ];
    for (input, reason) in cases {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(&input).await.unwrap();
        let header = next_header(&mut stream).await;
        assert!(header.error_msg().contains(reason), "{header:?}");
        assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
        neighbour.call::<String>("echo", &()).await.unwrap();
    }
}

#[tokio::test]
async fn peers_that_stall_in_huge_frames_do_not_hold_up_small_calls() {
    let address = start().await;
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream
            .write_all(&[opening(), frame::MAX_FRAME_BYTES.to_be_bytes().into()].concat())
            .await
            .unwrap();
        stalled.push(stream);
    }
    who(address, TOKEN).await.unwrap();
}

/// A served connection, each of whose directions can be closed by itself.
struct Pipes {
    requests: DuplexStream,
    replies: DuplexStream,
    handler: Arc<Echo>,
    serving: JoinHandle<()>,
}

impl Pipes {
    async fn carrying(input: &[u8]) -> Self {
        let ((mut requests, reader), (replies, writer)) = (duplex(1 << 16), duplex(1 << 16));
        requests.write_all(input).await.unwrap();
        let (address, handler) = ((Ipv4Addr::LOCALHOST, 0).into(), Arc::<Echo>::default());
        let peer = Peer { remote: address, local: address };
        let serving =
            tokio::spawn(serve_connection(join(reader, writer), peer, handler.clone(), || ()));
        Self { requests, replies, handler, serving }
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_sent_ends_its_connection() {
    let pipes = Pipes::carrying(&[opening(), call(1, "echo")].concat()).await;
    drop(pipes.replies);
    timeout(PATIENCE, pipes.serving).await.unwrap().unwrap();
}

#[tokio::test]
async fn readers_that_stall_give_way_once_their_replies_fill_the_budget() {
    // The small replies fill the pipe, so that no page is ever being written.
    let calls = [call(1, &"x".repeat(7000)).repeat(12), call(2, "page").repeat(20)];
    let mut first = Pipes::carrying(&opening()).await;
    first.requests.write_all(&calls.concat()).await.unwrap();
    let mut later = Vec::new();
    while timeout(Duration::from_millis(100), &mut first.serving).await.is_err() {
        assert!(later.len() < 100, "the first reader keeps its replies");
        later.push(Pipes::carrying(&[opening(), call(1, "page").repeat(8)].concat()).await);
    }
}

#[tokio::test]
async fn a_refusal_does_not_grow_with_the_request() {
    let mut client = Client::connect(start().await, "test", TOKEN).await.unwrap();
    let error = client.call::<()>(&"x".repeat(1 << 20), &()).await.unwrap_err().to_string();
    assert!(error.len() < 9000 && error.ends_with("of test on this port"));
}

#[tokio::test]
async fn a_request_of_countless_empty_parts_is_refused_before_it_is_decoded() {
    let mut client = Client::connect(start().await, "test", TOKEN).await.unwrap();
    let crowd = RpcSasl { auths: vec![SaslAuth::default(); 700_000], ..Default::default() };
    let error = client.call::<()>("who", &crowd).await.unwrap_err().to_string();
    assert!(error.contains("send fewer at a time"), "{error}");
}

#[tokio::test]
async fn a_held_call_does_not_keep_its_connection_open() {
    let mut pipes = Pipes::carrying(&[opening(), call(1, "wait"), call(2, "echo")].concat()).await;
    assert_eq!(next_header(&mut pipes.replies).await.call_id, 2);
    pipes.serving.abort();
    assert_eq!(timeout(PATIENCE, pipes.replies.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_call_past_the_limit_waits_until_an_earlier_one_is_answered() {
    let calls = [opening(), call(1, "wait").repeat(31), call(2, "echo"), call(1, "wait")];
    let mut pipes = Pipes::carrying(&[&calls[..], &[call(3, "echo")]].concat().concat()).await;
    assert_eq!(next_header(&mut pipes.replies).await.call_id, 2);
    // On this one thread, that is time enough to answer whatever has been read.
    for _ in 0..100 {
        yield_now().await;
    }
    pipes.handler.gate.notify_one();
    assert_eq!(next_header(&mut pipes.replies).await.call_id, 1);
    assert_eq!(next_header(&mut pipes.replies).await.call_id, 3);
}

/// Everything that the server writes to a peer that sends `input` and hangs up.
fn answers(input: &[u8]) -> Vec<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let Pipes { requests, mut replies, serving, .. } = Pipes::carrying(input).await;
        drop(requests);
        serving.await.unwrap();
        let mut output = Vec::new();
        replies.read_to_end(&mut output).await.unwrap();
        output
    })
}

proptest! {
    #[test]
    fn a_truncated_call_is_never_answered(cut: prop::sample::Index) {
        let whole = [opening(), call(7, "echo")].concat();
        prop_assert_eq!(answers(&whole), frame::success(7, b""));
        prop_assert_eq!(answers(&whole[..cut.index(whole.len())]), b"");
    }

    #[test]
    fn a_damaged_sasl_opening_gets_no_call_through_as_a_token(
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        method in prop::sample::select(&["TOKEN", "KERBEROS", ""][..]),
    ) {
        let challenge = digest::challenge(&digest::nonce(), &Protection::ALL);
        let exchange = digest::Exchange::begin(challenge.as_bytes(), b"master", &[Protection::Authentication])?;
        let initiate = RpcSasl {
            auths: vec![SaslAuth { method: method.into(), ..Default::default() }],
            ..RpcSasl::new(SaslState::Initiate, Some(exchange.response(b"secret").into()))
        };
        let rounds = [RpcSasl::new(SaslState::Negotiate, None), initiate]
            .map(|round| request(frame::SASL_CALL, &[&round.encode_to_vec()]));
        let mut input = [b"hrpc\x09\0\xdf", &rounds.concat()[..], &opening()[7..], &call(7, "who")].concat();
        for (place, byte) in damage {
            *place.get_mut(&mut input) = byte;
        }
        let answers = String::from_utf8_lossy(&answers(&input)).into_owned();
        prop_assert!(answers.len() < 1024 && !answers.contains("token master"), "{answers}");
    }

    #[test]
    fn damaged_input_ends_the_connection_with_a_short_answer(
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        noise: Vec<u8>,
    ) {
        let mut input = [opening(), call(7, "echo"), noise].concat();
        for (place, byte) in damage {
            *place.get_mut(&mut input) = byte;
        }
        prop_assert!(answers(&input).len() < 1024);
    }
}

#[tokio::test]
async fn stalled_large_frames_give_way_to_other_callers() {
    let address = start().await;
    let length = frame::MAX_FRAME_BYTES;
    let mut stalled = Vec::new();
    // Two send all but their last byte, which fills the budget. The others only announce a frame.
    for sent in [length - 1, length - 1, 0, 0, 0] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(&[&opening()[..], &length.to_be_bytes()].concat()).await.unwrap();
        stream.write_all(&vec![0; sent as usize]).await.unwrap();
        stalled.push(stream);
    }

    let mut client = Client::connect(address, "test", TOKEN).await.unwrap();
    let text = "x".repeat(8 << 20);
    assert!(client.call::<String>("echo", &text).await.unwrap() == text);
    // Had the call waited for their time to run out, these would be closed by now too.
    let mut byte = [0];
    let open = stalled[2].try_read(&mut byte).unwrap_err();
    assert_eq!(open.kind(), std::io::ErrorKind::WouldBlock);
}
