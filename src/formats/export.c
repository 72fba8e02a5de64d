/* Checks the options of an export, and hands it to the format's writer. */
#include "triga/export.h"

#include "base/dtype.h"
#include "base/versioned.h"
#include "formats/model_file.h"
#include "formats/onnx_export/export.h"
#include "formats/stablehlo/export.h"
#include "runtime/model.h"

static trga_status refuse_sizes(const trga_export_options *o, const char *format) {
    if (o->batch_size != 0 || o->seq_len != 0 || o->recipe != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "batch_size, seq_len and recipe do nothing for %s; they are for StableHLO",
                    format);
    }
    return TRGA_OK;
}

static trga_status refuse_dtype(trga_dtype dtype, const char *format, const char *allowed) {
    return FAIL(TRGA_ERROR_INVALID, "%s is exported in %s, not in %s", format, allowed,
                dtype_size(dtype) > 0 ? trga_dtype_name(dtype) : "an unknown type");
}

static trga_status export_onnx(trga_model *model, const char *path, const trga_export_options *o) {
    TRY(refuse_sizes(o, "ONNX"));
    return o->dtype == TRGA_F32 ? onnx_export(model, path, ONNX_LARGEST_FILE)
                                : refuse_dtype(o->dtype, "ONNX", "F32");
}

static trga_status export_safetensors(trga_model *model, const char *path,
                                      const trga_export_options *o) {
    TRY(refuse_sizes(o, "safetensors"));
    if (o->dtype != TRGA_F32 && !dtype_is_half(o->dtype)) {
        return refuse_dtype(o->dtype, "safetensors", "F32, F16 or BF16");
    }
    if (o->dtype != TRGA_F32 && model->definition->quantization != QUANTIZATION_NONE) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "the scales of a quantized model must stay FP32; drop the half precision");
    }
    return model_file_save(model, path, o->dtype);
}

static trga_status export_stablehlo(trga_model *model, const char *path,
                                    const trga_export_options *o) {
    if (o->dtype != TRGA_F32 && o->dtype != TRGA_BF16) {
        return refuse_dtype(o->dtype, "StableHLO", "F32 or BF16");
    }
    return stablehlo_export(model, path, o);
}

static trga_status export_as_asked(trga_model *model, const char *path,
                                   const trga_export_options *o) {
    switch (o->format) {
    case TRGA_EXPORT_ONNX:
        return export_onnx(model, path, o);
    case TRGA_EXPORT_SAFETENSORS:
        return export_safetensors(model, path, o);
    case TRGA_EXPORT_STABLEHLO:
        return export_stablehlo(model, path, o);
    }
    return FAIL(TRGA_ERROR_INVALID, "format %d is not a trga_export_format", (int)o->format);
}

trga_status trga_model_export(trga_model *model, const char *path,
                              const trga_export_options *options) {
    REQUIRE(model);
    REQUIRE(path);
    trga_export_options o;
    TRY(OPTIONS_READ(&o, options));
    o.dtype = o.dtype != TRGA_SAME_DTYPE ? o.dtype : TRGA_F32;
    (void)pthread_mutex_lock(&model->turn);
    trga_status status = export_as_asked(model, path, &o);
    (void)pthread_mutex_unlock(&model->turn);
    return status;
}
