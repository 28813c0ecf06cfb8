//! Parting a launch from the request that brought it.

use prost::bytes::Bytes;

use crate::{store, v1};

macro_rules! launches {
    ($($package:ident),*) => {$(
        impl $package::Launch {
            /// Decoded bytes share the buffer of their whole request, however much else it held.
            /// Whoever keeps a launch calls this first, so that it takes no more than its own size.
            pub fn detach(&mut self) {
                use $package::local_resource::Source;
                let contents = self.resources.values_mut().filter_map(|it| match &mut it.source {
                    Some(Source::Content(content)) => Some(content),
                    _ => None,
                });
                let others = self.service_data.values_mut().chain([&mut self.credentials]);
                contents.chain(others).for_each(|bytes| *bytes = Bytes::copy_from_slice(bytes));
            }
        }
    )*};
}

launches!(v1, store);

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_detached_launch_shares_nothing_with_its_request() {
        let source = Some(v1::local_resource::Source::Content("content".into()));
        let sent = v1::Launch {
            resources: [("a".into(), v1::LocalResource { source, ..Default::default() })].into(),
            service_data: [("shuffle".into(), "secret".into())].into(),
            credentials: "tokens".into(),
            ..Default::default()
        };
        let request = Bytes::from(sent.encode_to_vec());
        let mut received = v1::Launch::decode(request.clone()).unwrap();
        assert!(!request.is_unique());
        received.detach();
        assert!(request.is_unique());
        assert_eq!(received, sent);
    }
}
