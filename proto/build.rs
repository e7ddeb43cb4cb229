//! Compiles the .proto files.

fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-changed=laneway");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let has_grpc = std::env::var_os("CARGO_FEATURE_GRPC").is_some();
    tonic_prost_build::configure()
        .build_client(has_grpc)
        .build_server(has_grpc)
        .shared_bytes_and_ordered_maps()
        .boxed(".laneway.v1.ToWorker.message.grant")
        .boxed(".laneway.v1.FromWorker.message.report")
        .boxed(".laneway.v1.SpoolEntry.entry.finished")
        .boxed(".laneway.v1.Report.said")
        .boxed(".laneway.v1.LaneSpec.agent")
        .boxed(".laneway.v1.Grant.briefing")
        .boxed(".laneway.v1.Attempt.tokens")
        .boxed(".laneway.v1.LaneRecord.reply")
        .boxed(".laneway.v1.Attempt.landed")
        .boxed(".laneway.v1.Attempt.saved")
        .boxed(".laneway.v1.Report.landed")
        .boxed(".laneway.v1.Report.saved")
        .boxed(".laneway.v1.Report.change")
        .boxed(".laneway.v1.Report.base_tip")
        .boxed(".laneway.v1.LaneRecord.change")
        .boxed(".laneway.v1.LaneView.change")
        .boxed(".laneway.v1.BatchSettings.guard")
        .boxed(".laneway.v1.Grant.checkout")
        .boxed(".laneway.v1.Grant.lineage")
        .boxed(".laneway.v1.LaneSpec.files")
        .boxed(".laneway.v1.Attempt.reuse")
        .boxed(".laneway.v1.Report.reuse")
        .boxed(".laneway.v1.BatchSettings.cache")
        .boxed(".laneway.v1.BatchSettings.remote")
        .boxed(".laneway.v1.BatchSettings.repo")
        .boxed(".laneway.v1.FromWorker.message.hello")
        .boxed(".laneway.v1.ToWorker.message.watch")
        .boxed(".laneway.v1.Grant.job")
        .boxed(".laneway.v1.Report.job")
        .boxed(".laneway.v1.LeaseRecord.job")
        .boxed(".laneway.v1.LaneRecord.merging")
        .boxed(".laneway.v1.LaneRecord.ejection")
        .boxed(".laneway.v1.BatchSettings.pull_request")
        .boxed(".laneway.v1.BatchSettings.source")
        .boxed(".laneway.v1.LaneRecord.thread")
        .boxed(".laneway.v1.BatchView.source")
        .file_descriptor_set_path(out.join("descriptors.bin"))
        .compile_protos(
            &[
                "laneway/v1/fleet.proto",
                "laneway/v1/ops.proto",
                "laneway/v1/keda.proto",
            ],
            &["."],
        )
}
