/* All of libclamp, except clamp/opencl.h and clamp/mpi.h. */
#ifndef CLAMP_CLAMP_H
#define CLAMP_CLAMP_H

#include <clamp/array.h>
#include <clamp/audit.h>
#include <clamp/autocast.h>
#include <clamp/autograd.h>
#include <clamp/checkpoint.h>
#include <clamp/collective.h>
#include <clamp/context.h>
#include <clamp/device.h>
#include <clamp/diagnosis.h>
#include <clamp/gradcheck.h>
#include <clamp/layers/attention.h>
#include <clamp/layers/conv.h>
#include <clamp/layers/dropout.h>
#include <clamp/layers/embedding.h>
#include <clamp/layers/linear.h>
#include <clamp/layers/lora.h>
#include <clamp/layers/norm.h>
#include <clamp/model.h>
#include <clamp/onnx.h>
#include <clamp/ops/attention.h>
#include <clamp/ops/conv.h>
#include <clamp/ops/dropout.h>
#include <clamp/ops/elementwise.h>
#include <clamp/ops/index.h>
#include <clamp/ops/loss.h>
#include <clamp/ops/matmul.h>
#include <clamp/ops/norm.h>
#include <clamp/ops/pool.h>
#include <clamp/ops/reduce.h>
#include <clamp/ops/shape.h>
#include <clamp/ops/softmax.h>
#include <clamp/optim.h>
#include <clamp/policy_file.h>
#include <clamp/report.h>
#include <clamp/scaler.h>
#include <clamp/tensor.h>
#include <clamp/trainer.h>
#include <clamp/tuning.h>
#include <clamp/user_op.h>
#include <clamp/weights.h>

#endif
