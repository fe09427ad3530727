//! The table of endpoints, from which both the router and the API's description are made: [`Routes`].

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use http::{Method, StatusCode};

use super::input::Input;
use super::openapi::{Document, Operation};
use super::output::Output;
use super::problem::Problem;

pub const BASE: &str = "/api/v1";

/// For the metrics.
#[derive(Clone)]
pub struct OperationName(pub &'static str);

#[derive(Default)]
pub struct Routes {
    router: Router,
    pub document: Document,
}

/// An endpoint's function, whose types describe it.
pub trait Signature<Inputs> {
    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($input:ident),*) => {
        impl<F: Fn($($input),*) -> R, R: Future<Output = Result<O, Problem>>, O: Output, $($input: Input),*> Signature<($($input,)*)> for F {
            fn describe(operation: &mut Operation) {
                $($input::describe(operation);)*
                O::describe(operation);
            }
        }
    };
}
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);

impl Routes {
    pub fn into_router(self) -> Router {
        let unknown = async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                format!("there is no such path; {BASE}/openapi.json lists them"),
            )
        };
        let wrong_method = async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the Allow header lists this path's methods")
        };
        self.router.method_not_allowed_fallback(wrong_method).fallback(unknown)
    }

    /// `line` is a method and a path. The function's name is the operation's, and its module's is its tag.
    pub fn add<H: Handler<T, ()> + Signature<I>, T: 'static, I>(
        &mut self,
        line: &str,
        handler: H,
        summary: &str,
    ) {
        let (method, path) = line.split_once(' ').expect("it has both");
        let mut names = std::any::type_name::<H>().rsplit("::");
        let (name, tag) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        let path = format!("{BASE}{path}");
        let known: Arc<[String]> = self.document.add(method, &path, (tag, name), summary, H::describe).into();
        let answer = async move |request: Request| {
            let mut response = match check_query(&request, &known) {
                Ok(()) => handler.call(request, ()).await,
                Err(problem) => problem.into_response(),
            };
            response.extensions_mut().insert(OperationName(name));
            response
        };
        let method = method
            .parse::<Method>()
            .ok()
            .and_then(|it| MethodFilter::try_from(it).ok())
            .expect("it is a method");
        self.router = std::mem::take(&mut self.router).route(&path, on(method, answer));
    }
}

/// A misspelt parameter would otherwise widen a search, or a deletion, in silence.
fn check_query(request: &Request, known: &[String]) -> Result<(), Problem> {
    let query = request.uri().query().unwrap_or_default();
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(Problem::malformed("the query is not UTF-8"));
    }
    match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| known.iter().all(|it| it != name)) {
        Some((name, _)) if known.is_empty() => {
            Err(Problem::malformed(format!("this takes no parameters, and was given {name:?}")))
        }
        Some((name, _)) => {
            Err(Problem::malformed(format!("the parameters are {}; there is no {name:?}", known.join(", "))))
        }
        None => Ok(()),
    }
}
