//! A codec that refuses unknown fields in users' requests, so that an older broker never ignores a
//! newer setting.

use std::marker::PhantomData;

use bytes::Buf;
use prost::{
    DecodeError, Message, Name,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

/// Two bytes on the wire can decode to a struct of hundreds, so size alone does not bound memory.
const MAX_FIELDS: usize = 500_000;

/// A stream keeps its buffers for life, so they start small.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(1024, 32 * 1024)
}

/// Encodes `T` and decodes `U`. The generated clients and servers all use it.
pub(crate) struct StrictCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for StrictCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Message + Name + Default + Send + 'static> Codec
    for StrictCodec<T, U>
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = StrictDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(small_buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        StrictDecoder(PhantomData)
    }
}

pub(crate) struct StrictDecoder<U>(PhantomData<U>);

impl<U: Message + Name + Default> Decoder for StrictDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode_strictly(&buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

/// Decodes one message as the generated servers do.
pub fn decode_strictly<M: Message + Name + Default>(bytes: &[u8]) -> Result<M, Status> {
    let malformed =
        |error| Status::invalid_argument(format!("the {} is malformed: {error}", M::NAME));

    if bytes.len() > MAX_FIELDS
        && let Some(schema) = request_schema::<M>()
        && count_fields(bytes, &schema).map_err(malformed)? > MAX_FIELDS
    {
        return Err(too_many_fields());
    }
    // Decoding from a slice copies, so that no field keeps the stream's buffer alive.
    let message = M::decode(bytes).map_err(malformed)?;
    // prost drops what it does not know, so only a message that shrank needs the slow, reflective
    // look.
    if message.encoded_len() != bytes.len()
        && let Some(schema) = request_schema::<M>()
        && is_from_users(&schema)
        && let Some(field) =
            unknown_field(&DynamicMessage::decode(schema, bytes).map_err(malformed)?)
    {
        return Err(field.into());
    }
    Ok(message)
}

/// None for other messages, which are not checked.
fn request_schema<M: Name>() -> Option<MessageDescriptor> {
    if !M::NAME.ends_with("Request") {
        return None;
    }
    crate::descriptor::<M>()
}

fn too_many_fields() -> Status {
    Status::resource_exhausted(format!(
        "the request is over the limit of {MAX_FIELDS} fields and entries; send fewer items at once"
    ))
}

/// Agents and brokers of different releases work together, so each ignores what it does not know of
/// the other.
fn is_from_users(request: &MessageDescriptor) -> bool {
    let is_internal = |name: &str| name == "AgentService" || name.starts_with("Peer");
    let mut services = request
        .parent_pool()
        .services()
        .filter(|service| !is_internal(service.name()));
    services.any(|service| service.methods().any(|method| method.input() == *request))
}

/// Counts without decoding. No message of the protocol holds its own type, so the recursion is
/// shallow.
fn count_fields(mut bytes: &[u8], schema: &MessageDescriptor) -> Result<usize, DecodeError> {
    let mut fields = 0;
    while !bytes.is_empty() && fields <= MAX_FIELDS {
        let (number, wire_type) = decode_key(&mut bytes)?;
        let mut value = bytes;
        skip_field(wire_type, number, &mut bytes, DecodeContext::default())?;
        fields += 1;
        if wire_type == WireType::LengthDelimited
            && let Some(field) = schema.get_field(number)
            && let Kind::Message(inner) = field.kind()
        {
            let length = decode_varint(&mut value)? as usize;
            fields += count_fields(&value[..length], &inner)?;
        }
    }
    Ok(fields)
}

/// A field of a request that this release's protocol does not have.
struct UnknownField {
    number: u32,
    message: MessageDescriptor,
}

impl From<UnknownField> for Status {
    fn from(field: UnknownField) -> Self {
        Self::invalid_argument(format!(
            "unknown field number {} in {}: this broker may be older than the client; nothing was changed. Upgrade the broker, or leave the setting out",
            field.number,
            field.message.full_name()
        ))
    }
}

fn unknown_field(message: &DynamicMessage) -> Option<UnknownField> {
    if let Some(field) = message.unknown_fields().next() {
        return Some(UnknownField {
            number: field.number(),
            message: message.descriptor(),
        });
    }
    message
        .fields()
        .find_map(|(_, value)| unknown_field_in_value(value))
}

fn unknown_field_in_value(value: &Value) -> Option<UnknownField> {
    match value {
        Value::Message(message) => unknown_field(message),
        Value::List(values) => values.iter().find_map(unknown_field_in_value),
        Value::Map(values) => values.values().find_map(unknown_field_in_value),
        _ => None,
    }
}
