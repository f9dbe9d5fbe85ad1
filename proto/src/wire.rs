//! The encoding of primitives, records and frames.
//!
//! Numbers are big-endian. Buffers, strings and lists carry a 32-bit length, where -1 means null.
//! A record is its fields back to back, and a frame is a 32-bit length and that many bytes.

use std::borrow::Cow;

use tokio_util::codec::LengthDelimitedCodec;

/// The size of the length that opens a frame.
const LENGTH_BYTES: usize = size_of::<u32>();

/// The length that stands for null.
const NULL: i32 = -1;

/// The bytes are not the record that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is truncated or is not in ZooKeeper's format")]
pub struct Malformed;

/// A value with a wire form.
pub trait Encode {
    /// Appends the wire form to `out`.
    fn encode(&self, out: &mut Vec<u8>);

    /// Returns the wire form in a new buffer.
    fn to_bytes(&self) -> Vec<u8> {
        // This is enough for most messages, which would otherwise grow the buffer in several steps.
        let mut out = Vec::with_capacity(128);
        self.encode(&mut out);
        out
    }
}

/// A value that can be read from its wire form.
pub trait Decode<'a>: Sized {
    /// Reads one value from the front of `input`, and moves `input` past it.
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed>;

    /// Reads one value and ignores any bytes after it, as ZooKeeper does.
    fn from_bytes(mut input: &'a [u8]) -> Result<Self, Malformed> {
        Self::decode(&mut input)
    }
}

/// A decoder that splits a byte stream into frames, and refuses any longer than `limit`.
pub fn frames(limit: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(limit).new_codec()
}

/// Appends one frame. `fill` appends the contents, and its result is returned.
pub fn put_frame<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    let filled = fill(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    filled
}

/// Appends a list without collecting it first. `items` must yield exactly `count` items.
pub fn put_list<T: Encode>(out: &mut Vec<u8>, count: usize, items: impl Iterator<Item = T>) {
    (count as i32).encode(out);
    for item in items {
        item.encode(out);
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Encode for $number {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }

        impl Decode<'_> for $number {
            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
                let (bytes, rest) = input.split_first_chunk().ok_or(Malformed)?;
                *input = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}
numbers!(u8, i32, u32, i64, u64);

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Decode<'_> for bool {
    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(u8::decode(input)? != 0)
    }
}

impl Encode for &[u8] {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as i32).encode(out);
        out.extend_from_slice(self);
    }
}

impl Encode for Option<&[u8]> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(bytes) => bytes.encode(out),
            None => NULL.encode(out),
        }
    }
}

impl<'a> Decode<'a> for Option<&'a [u8]> {
    #[inline]
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let Some(length) = length(input)? else { return Ok(None) };
        input.split_off(..length).map(Some).ok_or(Malformed)
    }
}

/// Reads the length of a buffer, a string or a list. Null gives `None`.
#[inline]
fn length(input: &mut &[u8]) -> Result<Option<usize>, Malformed> {
    match i32::decode(input)? {
        NULL => Ok(None),
        length => usize::try_from(length).map(Some).map_err(|_| Malformed),
    }
}

impl Encode for Cow<'_, str> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_bytes().encode(out);
    }
}

/// Null reads as empty, because that is how kazoo writes an empty string. Invalid UTF-8 reads as
/// U+FFFD, which no path may hold, so such a path gets the same error as it does from ZooKeeper.
impl<'a> Decode<'a> for Cow<'a, str> {
    #[inline]
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        Ok(String::from_utf8_lossy(Option::decode(input)?.unwrap_or_default()))
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_bytes().encode(out);
    }
}

impl Decode<'_> for String {
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Cow::decode(input).map(Cow::into_owned)
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as i32).encode(out);
        for item in self {
            item.encode(out);
        }
    }
}

/// Null reads as empty. Memory is allocated only for items that are really there, so a false count
/// cannot exhaust it.
impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        (0..length(input)?.unwrap_or(0)).map(|_| T::decode(input)).collect()
    }
}

impl Encode for () {
    fn encode(&self, _: &mut Vec<u8>) {}
}

impl Decode<'_> for () {
    fn decode(_: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(())
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<'a, A: Decode<'a>, B: Decode<'a>> Decode<'a> for (A, B) {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        Ok((A::decode(input)?, B::decode(input)?))
    }
}

/// Defines structs whose wire form is their fields in order.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident $(<$life:lifetime>)? {
            $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $(<$life>)? $crate::Encode for $name $(<$life>)? {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $($crate::Encode::encode(&self.$field, out);)*
            }
        }

        impl<'a> $crate::Decode<'a> for $name $(<$life>)? {
            #[inline]
            fn decode(input: &mut &'a [u8]) -> Result<Self, $crate::Malformed> {
                Ok(Self { $($field: $crate::Decode::decode(input)?,)* })
            }
        }
    )*};
}
pub(crate) use records;

/// Defines wrappers whose wire form is that of the number inside.
macro_rules! newtypes {
    ($($(#[$meta:meta])* pub struct $name:ident(pub $inner:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub $inner);

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $crate::Encode::encode(&self.0, out);
            }
        }

        impl $crate::Decode<'_> for $name {
            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, $crate::Malformed> {
                $crate::Decode::decode(input).map(Self)
            }
        }
    )*};
}
pub(crate) use newtypes;

/// Defines enums whose wire form is their number. Any other number is malformed.
macro_rules! numbered_enums {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $number:literal,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i32)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = $number,)*
        }

        impl $name {
            /// The variant that has this number, if there is one.
            pub const fn from_repr(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl $crate::Encode for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $crate::Encode::encode(&(*self as i32), out);
            }
        }

        impl $crate::Decode<'_> for $name {
            fn decode(input: &mut &[u8]) -> Result<Self, $crate::Malformed> {
                Self::from_repr($crate::Decode::decode(input)?).ok_or($crate::Malformed)
            }
        }
    )*};
}
pub(crate) use numbered_enums;
