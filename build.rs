//! Turns `proto/` into Rust types that are read and written both as protobuf and as its JSON. It needs no protoc.

#[cfg(any(feature = "cell", feature = "http"))]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::fmt::Write;

    const JSON: &str = "crate::agones::wire::json";

    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["sdk.proto", "beta.proto", "allocation.proto"], ["proto"])?;
    let (mut config, mut readers) = (prost_build::Config::new(), String::new());
    config.btree_map(["."]).disable_comments(["."]);
    config.message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]");
    for file in files.file.iter().filter(|file| file.package() != "google.protobuf") {
        for one in &file.enum_type {
            let (reader, names) = (one.name().to_lowercase(), Vec::from_iter(one.value.iter().map(|it| it.name())));
            let signature = "<'de, D: serde::Deserializer<'de>>(from: D) -> Result<i32, D::Error>";
            writeln!(readers, "pub(crate) fn {reader}{signature} {{ named(from, &{names:?}) }}")?;
        }
        for (message, field) in file.message_type.iter().flat_map(|it| it.field.iter().map(move |field| (it, field))) {
            let type_name = field.type_name().rsplit('.').next().unwrap_or_default();
            let form = match field.r#type().as_str_name() {
                "TYPE_INT64" => format!(r#"with = "{JSON}::int64""#),
                "TYPE_ENUM" => format!(r#"deserialize_with = "{JSON}::{}""#, type_name.to_lowercase()),
                _ if type_name == "Int64Value" => format!(r#"with = "{JSON}::optional_int64""#),
                _ => String::new(),
            };
            let path = format!(".{}.{}.{}", file.package(), message.name(), field.name());
            config.field_attribute(path, format!("#[serde(rename = {:?}, {form})]", field.name()));
        }
    }
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("enum_readers.rs"), readers)?;
    Ok(config.compile_fds(files)?)
}

#[cfg(not(any(feature = "cell", feature = "http")))]
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
