//! Attachments and images in requests, and the route that serves a stored image.

use abide_runner::{Attachment, Image, Part};
use abide_store_api::StoreExt;
use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    Server,
    error::{ApiError, Result},
    extract::Ids,
};

/// A text file or an image. Set either `text` or `data`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAttachment {
    /// The name that the model sees.
    name: String,
    /// The contents of a text file.
    text: Option<String>,
    /// The contents of a text file or of a PNG, JPEG, GIF or WebP image, in base64.
    data: Option<String>,
}

impl NewAttachment {
    fn decode(self) -> Result<Attachment> {
        let file = match (self.text, self.data) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(data)) => from_base64(&data)?,
            _ => return Err(ApiError::invalid("an attachment needs either text or data")),
        };
        Ok(Attachment::new(&self.name, &file)?)
    }
}

/// Decodes a prompt's attachments on another thread, because scaling an image is slow.
pub(super) async fn attachments(files: Vec<NewAttachment>) -> Result<Vec<Attachment>> {
    let mut attachments = Vec::new();
    let mut images = 0;
    for file in files {
        let decoded = tokio::task::spawn_blocking(|| file.decode()).await;
        let attachment = decoded.map_err(|_| ApiError::unavailable("the server is stopping"))??;
        images += usize::from(attachment.as_image().is_some());
        attachments.push(attachment);
        // The runner refuses such a prompt, so the remaining images are not worth scaling.
        if images > abide_runner::MAX_IMAGES {
            break;
        }
    }
    Ok(attachments)
}

/// Decodes an image that a client's tool returned. The runner reports an unusable one to the model.
pub(super) fn part(data: &str) -> Result<Part> {
    let file = from_base64(data)?;
    let media_type = Image::media_type_of(&file).unwrap_or("application/octet-stream");
    Ok(Part::Image { media_type: media_type.to_owned(), data: file.into() })
}

fn from_base64(data: &str) -> Result<Vec<u8>> {
    // The `base64` command wraps its output.
    let data: String = data.split_ascii_whitespace().collect();
    let invalid = |error| ApiError::invalid(format!("a file is not valid base64: {error}"));
    BASE64_STANDARD.decode(data).map_err(invalid)
}

/// Get an image that was attached to a prompt or returned by a tool
#[utoipa::path(
    get,
    path = "/v1/agents/{id}/images/{blobId}",
    params(("id" = String, Path), ("blobId" = String, Path, description = "The image's `blob`")),
    responses((status = 200, description = "The scaled image", content_type = "image/*")),
)]
pub(super) async fn get_image(
    State(server): State<Server>,
    Ids((id, blob)): Ids<(String, String)>,
) -> Result<Response> {
    let tree = server.root(&id).await?.as_tree();
    let data =
        server.store().blob_contents(&tree, &blob.as_str().into()).await?.unwrap_or_default();
    // A blob can contain any text that a tool printed, so the type comes from a fixed list of
    // formats that cannot run scripts.
    let media_type = Image::media_type_of(&data)
        .ok_or_else(|| ApiError::not_found(format_args!("image {blob}")))?;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    Ok((headers, data).into_response())
}
