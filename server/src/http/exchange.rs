//! One HTTP request and its response, within bounds of size and time.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const RESPONSE_TIME: Duration = Duration::from_secs(30);
const CLOSE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Response {
    status: u16,
    content_type: &'static str,
    body: Bytes,
}

impl Response {
    pub fn text(status: u16, line: impl Display) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n").into() }
    }

    pub fn metrics(page: Bytes) -> Self {
        Self { status: 200, content_type: spool_text::prometheus::CONTENT_TYPE, body: page }
    }

    fn head(&self) -> String {
        let reason = match self.status {
            200 => "OK",
            404 => "Not Found",
            405 => "Method Not Allowed",
            431 => "Request Header Fields Too Large",
            503 => "Service Unavailable",
            _ => "Bad Request",
        };
        format!(
            "HTTP/1.1 {} {reason}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            self.status,
            self.content_type,
            self.body.len()
        )
    }
}

struct Request {
    path: String,
    wants_body: bool,
}

/// `answer` gets the path without its query.
pub(super) async fn run<F>(mut stream: TcpStream, answer: impl FnOnce(String) -> F) -> io::Result<()>
where
    F: Future<Output = Response>,
{
    let (response, wants_body) = match timeout(REQUEST_TIME, read(&mut stream)).await?? {
        Ok(request) => (answer(request.path).await, request.wants_body),
        Err(refusal) => (refusal, true),
    };
    let send = async {
        stream.set_nodelay(true)?;
        stream.write_all(response.head().as_bytes()).await?;
        stream.write_all(if wants_body { &response.body } else { &[] }).await?;
        stream.shutdown().await
    };
    timeout(RESPONSE_TIME, send).await??;
    // Closing a socket with unread bytes resets it, and the client might lose the response.
    let mut rest = stream.take(1 << 20);
    timeout(CLOSE_TIME, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await?.map(drop)
}

async fn read(stream: &mut TcpStream) -> io::Result<Result<Request, Response>> {
    let (mut bytes, mut filled) = (vec![0; MAX_REQUEST_BYTES], 0);
    loop {
        match stream.read(&mut bytes[filled..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        if let Some(outcome) = parse(&bytes[..filled]).transpose() {
            return Ok(outcome);
        }
    }
}

/// `None` asks for more bytes.
fn parse(bytes: &[u8]) -> Result<Option<Request>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) if matches!(request.method, Some("GET" | "HEAD")) => {
            let path = request.path.and_then(|path| path.split('?').next()).unwrap_or_default();
            Ok(Some(Request { path: path.to_owned(), wants_body: request.method == Some("GET") }))
        }
        Ok(httparse::Status::Complete(_)) => Err(Response::text(405, "only GET and HEAD are served")),
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Err(Response::text(431, format!("a request may have {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers")))
        }
        Err(error) => Err(Response::text(400, format!("this port serves plain HTTP: {error}"))),
    }
}
