use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use super::*;

const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;

fn write_frame(socket: &mut TcpStream, kind: u8, flags: u8, payload: &[u8]) {
    let head = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 0];
    socket.write_all(&[&head, payload].concat()).unwrap();
}

/// Completes the handshake, and leaves a frame unread, so that closing resets the connection.
fn greet(socket: &mut TcpStream) {
    socket.set_nodelay(true).unwrap();
    socket.read_exact(&mut [0; 24]).unwrap();
    let ping = loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).unwrap();
        let mut payload = vec![0; head[2].into()];
        socket.read_exact(&mut payload).unwrap();
        if head[3] == PING {
            break payload;
        }
    };
    write_frame(socket, SETTINGS, 0, &[]);
    write_frame(socket, PING, ACK, &ping);
    socket.peek(&mut [0]).unwrap();
}

#[tokio::test]
async fn a_request_that_crosses_a_goaway_is_known_not_to_have_run() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let link = H2Link::new(&listener.local_addr().unwrap().to_string(), None, None);
    let (connected, is_connected) = mpsc::channel();
    let proxy = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        greet(&mut socket);
        is_connected.recv().unwrap();
        // The last stream that it has taken is number 0, and the error code is NO_ERROR.
        write_frame(&mut socket, GOAWAY, 0, &[0; 8]);
    });
    link.connection().await.unwrap();
    connected.send(()).unwrap();
    // This blocks the runtime, so that the link writes before it has seen what has come.
    proxy.join().unwrap();

    let request =
        wire::InvokeRequest { arguments: vec![b' '; 100_000].into(), ..Default::default() };
    let outcome = link.invoke(request, HeaderMap::new(), Duration::from_secs(5), None).await;
    assert!(matches!(outcome, Err(LinkError::NeverSent(_))), "{outcome:?}");
}
