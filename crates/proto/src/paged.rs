//! Asking for a list one page at a time.

use crate::limits::PAGE_ITEMS;
use crate::v1::{
    GetApplicationRequest, GetApplicationResponse, ListApplicationsRequest,
    ListApplicationsResponse, ListEventsRequest, ListEventsResponse, ListNodesRequest,
    ListNodesResponse,
};

/// A request whose answer may come in pages.
pub trait Paged {
    type Page;

    /// Asks for the first page, of the largest size, in place of the whole list.
    fn first_page(&mut self);

    /// Asks for the page after `page`. Returns false if there is none.
    fn turn_page(&mut self, page: &Self::Page) -> bool;
}

macro_rules! paged {
    ($($request:ty => $response:ty),*) => {$(
        impl Paged for $request {
            type Page = $response;

            fn first_page(&mut self) {
                self.page_size = PAGE_ITEMS;
                self.page_token.clear();
            }

            fn turn_page(&mut self, page: &$response) -> bool {
                self.page_token.clone_from(&page.next_page_token);
                !self.page_token.is_empty()
            }
        }
    )*};
}

paged!(
    GetApplicationRequest => GetApplicationResponse,
    ListApplicationsRequest => ListApplicationsResponse,
    ListNodesRequest => ListNodesResponse
);

impl Paged for ListEventsRequest {
    type Page = ListEventsResponse;

    fn first_page(&mut self) {
        self.page_size = PAGE_ITEMS;
    }

    fn turn_page(&mut self, page: &ListEventsResponse) -> bool {
        if self.newest_first {
            self.before = Some(page.cursor);
        } else {
            self.after = page.cursor;
        }
        page.has_more
    }
}
